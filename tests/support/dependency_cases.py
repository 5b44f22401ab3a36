"""One dependency at a time. `<<old|new>>` marks the edit between two runs.

A case defines `f`. Unless it calls `show` itself, `show(cached_jit(f)(X))` is added. A line
`--- path` starts another file, in which `CASE` stands for the case's own name.
"""

CODE = {
    "body": "def f(x): return x * <<2|3>>",
    "operator": "def f(x): return x <<+|->> 2",
    "constant_type": "def f(x): return jnp.arange(3) * <<1|1.0>>",
    "helper": """
        def helper(x): return x * <<2|3>>
        def f(x): return helper(x)""",
    "helper_in_other_file": """
        from CASE_lib import helper
        def f(x): return helper(x)
        --- CASE_lib.py
        def deeper(x): return x * <<2|3>>
        def helper(x): return deeper(x)""",
    "method": """
        class Base:
            def go(self, x): return x * <<2|3>>
        class Model(Base):
            def go(self, x): return super().go(x) + 1
        model = Model()
        def f(x): return model.go(x)""",
    "property": """
        class Model:
            @property
            def scale(self): return <<2|3>>
        def f(x): return x * Model().scale""",
    "static_and_class_methods": """
        class Model:
            @staticmethod
            def a(): return <<2|3>>
            @classmethod
            def b(cls): return cls.a()
        def f(x): return x * Model.b()""",
    "callable_object": """
        class F:
            __name__ = "f"
            def __call__(self, x): return x * <<2|3>>
        f = F()""",
    "custom_jvp": """
        @jax.custom_jvp
        def g(x): return x.sum()
        g.defjvp(lambda p, t: (g(*p), t[0].sum() * <<2|3>>))
        def f(x): return jax.grad(g)(x)""",
    "custom_vjp": """
        @jax.custom_vjp
        def g(x): return x.sum()
        g.defvjp(lambda x: (g(x), x), lambda x, t: (x * t * <<2|3>>,))
        def f(x): return jax.grad(g)(x)""",
    "pytree_rule": """
        class Box:
            def __init__(self, v): self.v = v
        jax.tree_util.register_pytree_node(
            Box, lambda b: ((b.v,), None), lambda _, c: Box(c[0] * <<2|3>>))
        def f(box): return box.v
        show(cached_jit(f)(Box(X)))""",
    "pytree_rule_with_keys": """
        class Box:
            def __init__(self, v): self.v = v
        def with_keys(b): return ((jax.tree_util.GetAttrKey("<<a|bb>>"), b.v),), None
        jax.tree_util.register_pytree_with_keys(
            Box, with_keys, lambda _, c: Box(*c), lambda b: ((b.v,), None))
        def f(x): return jax.tree.map_with_path(lambda p, v: v * len(p[0].name), Box(x)).v""",
    "dataclass_registration": """
        @dataclasses.dataclass
        class Pair:
            a: float
            b: float
        jax.tree_util.register_dataclass(Pair, <<["a"], ["b"]|["b"], ["a"]>>)
        def f(x): return x * jax.tree.leaves(Pair(2.0, 3.0))[0]""",
    "registry": """
        TABLE = {}
        def register(g): TABLE[g.__name__] = g
        @register
        def act(x): return x * <<2|3>>
        def f(x): return TABLE["act"](x)""",
    "singledispatch": """
        @functools.singledispatch
        def scale(v): return 1
        scale.register(int, lambda v: <<2|3>>)
        def f(x): return x * scale(0)""",
    "primitive_lowering": """
        from jax.extend.core import Primitive
        from jax.interpreters import mlir
        p = Primitive("CASE")
        p.def_abstract_eval(lambda x: x)
        mlir.register_lowering(p, mlir.lower_fun(lambda x: x * <<2|3>>, multiple_results=False))
        def f(x): return p.bind(x)""",
    "import_in_body": """
        def f(x):
            import CASE_lib
            return x * CASE_lib.K
        --- CASE_lib.py
        K = <<2|3>>""",
    "from_import_in_body": """
        def f(x):
            from CASE_pkg.inner import g
            return g(x)
        --- CASE_pkg/__init__.py
        --- CASE_pkg/inner.py
        def g(x):
            from . import values
            return x * values.K
        --- CASE_pkg/values.py
        K = <<2|3>>""",
    "optional_import": """
        def f(x):
            try:
                import CASE_extra
            except ImportError:
                return x
            return x * 2
        --- CASE_<<other|extra>>.py""",
    "inner_jit": """
        @jax.jit
        def inner(x): return x * <<2|3>>
        def f(x): return inner(x)""",
    "inner_cached_jit": """
        K = <<2|3>>
        inner = cached_jit(lambda x: x * K)
        def f(x): return inner(x)""",
    "decorated": """
        def twice(g):
            @functools.wraps(g)
            def wrapper(x): return g(x) * <<2|3>>
            return wrapper
        @twice
        def f(x): return x""",
    "transformed": """
        def f(x): return x * x * <<2|3>>
        f = jax.vmap(jax.checkpoint(jax.grad(f)))""",
    "exec_with_own_globals": """
        space = {"K": <<2|3>>}
        exec("def f(x): return x * K", space)
        f = space["f"]""",
    "loaded_code_not_the_file": """
        import CASE_lib
        CASE_lib.g.__code__ = (lambda x: x * <<2|3>>).__code__
        def f(x): return CASE_lib.g(x)
        --- CASE_lib.py
        def g(x): return x""",
    "installed_library": """
        import CASE_dist
        def f(x): return CASE_dist.g(x)
        --- site-packages/CASE_dist/__init__.py
        def g(x): return x * <<2|3>>""",
}

VALUES = {
    "global": "K = <<2|3>>\ndef f(x): return x * K",
    "global_type": "K = <<1|True>>\ndef f(x): return x * isinstance(K, bool)",
    "negative_zero": "K = <<0.0|-0.0>>\ndef f(x): return x / K",
    "shadowed_builtin": "<<other|abs>> = lambda x: -x\ndef f(x): return abs(x)",
    "closure": """
        def make(k): return lambda x: x * k
        g = make(<<2|3>>)
        def f(x): return g(x)""",
    "default": "def f(x, k=<<2|3>>): return x * k",
    "keyword_default": "def f(x, *, k=<<2|3>>): return x * k",
    "partial": """
        g = functools.partial(jnp.clip, max=<<1.5|2.5>>)
        def f(x): return g(x)""",
    "function_attribute": "def f(x): return x * f.k\nf.k = <<2|3>>",
    "module_attribute": """
        import CASE_lib
        CASE_lib.K = <<2|3>>
        def f(x): return x * CASE_lib.K
        --- CASE_lib.py
        K = 1""",
    "class_attribute": """
        class Config: pass
        Config.k = <<2|3>>
        def f(x): return x * Config.k""",
    "slots": """
        class Config: __slots__ = ("__k", "unset")
        c = Config(); c._Config__k = <<2|3>>
        def f(x): return x * c._Config__k""",
    "dataclass": """
        @dataclasses.dataclass
        class Config:
            k: float = 1.0
            tags: list = dataclasses.field(default_factory=list)
            where: Path = Path("out")
        c = Config(k=<<2|3>>)
        def f(x): return x * c.k""",
    "argparse": """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--k", type=float)
        options = parser.parse_args(["--k", "<<2|3>>"])
        def f(x): return x * options.k""",
    "enum": """
        import enum
        class Mode(enum.Enum):
            A = 2
            B = 3
        mode = Mode.<<A|B>>
        def f(x): return x * mode.value""",
    "standard_values": """
        import collections, datetime, decimal, fractions, re
        v = [collections.deque([1]), collections.Counter("ab"), datetime.timedelta(1), range(3),
             decimal.Decimal(1), re.compile("a"), collections.defaultdict(list), bytearray(b"a"),
             np.float16(1), np.dtype("f4"), fractions.Fraction(<<2|3>>, 1)]
        def f(x): return x * float(v[-1])""",
    "deep_object": """
        node = types.SimpleNamespace(k=<<2|3>>, next=None)
        for _ in range(5000): node = types.SimpleNamespace(next=node)
        def f(x):
            n = node
            while n.next: n = n.next
            return x * n.k""",
    "cycle": "a = [<<2|3>>]; a.append(a)\ndef f(x): return x * a[1][1][0]",
    "identity": """
        A, B = object(), object()
        chosen = <<A|B>>
        def f(x): return x * (2 if chosen is A else 3)""",
    "dict_order": """
        d = <<{"a": 2, "b": 3}|{"b": 3, "a": 2}>>
        def f(x): return x * next(iter(d.values()))""",
    "set_membership": """
        S = {"alpha", "beta", "gamma", "<<delta|omega>>"}
        def f(x): return x * (2 if "delta" in S else 3)""",
    "middle_of_an_array": """
        w = np.zeros(100_000, "float32"); w[54_321] = <<2|3>>
        def f(x): return x * (w * x[0]).sum()""",
    "float64_array": """
        w = np.full(1000, <<2|3>>.1)
        def f(x): return (x[0] * w).sum()""",
    "derived_array": """
        n = <<2|3>>
        def f(x): return (x[0] * (np.arange(1000.0) * n)).sum()""",
    "strided_array": """
        w = np.arange(2000.0).reshape(40, 50)[::2, <<0|1>>::2]
        def f(x): return (x[0] * w).sum()""",
    "jax_array": "w = jnp.full(1000, <<2|3>>.0)\ndef f(x): return (w * x[0]).sum()",
    "weak_type": "w = <<jnp.asarray(2.0)|jnp.float32(2.0)>>\ndef f(x): return x.astype('float16') * w",
    "closed_over_key": """
        keys = jax.random.split(jax.random.key(<<2|3>>), 300)
        def f(x): return jax.vmap(jax.random.uniform)(keys).sum() * x""",
    "static_argument": """
        def f(x, k): return jnp.arange(3) * k
        show(cached_jit(f, static_argnums=1)(X, <<1|1.0>>))""",
    "static_object": """
        class Config:
            def __init__(self, k): self.k = k
        def f(x, c): return x * c.k
        show(cached_jit(f, static_argnames="c")(X, c=Config(<<2|3>>)))""",
    "static_pytree_field": """
        @jax.tree_util.register_dataclass
        @dataclasses.dataclass
        class Layer:
            w: jax.Array
            act: object = dataclasses.field(metadata=dict(static=True))
        def f(layer): return Layer(layer.act(layer.w), layer.act)
        layer = Layer(X, lambda x: x * <<2|3>>)
        out = cached_jit(f)(layer)
        show((out, out.act is layer.act))""",
    "local_class_in_result": """
        def make():
            import typing
            class Out(typing.NamedTuple):
                <<a|b>>: object
            def f(x): return Out(x)
            return f, Out
        f, Out = make()
        out = cached_jit(f)(X)
        show((out, type(out) is Out))""",
    "globals_call": """
        from CASE_lib import f
        --- CASE_lib.py
        K = <<2|3>>
        def f(x): return x * globals()["K"]""",
    "same_code_in_another_module": """
        from CASE_<<a|b>> import f
        import CASE_a, CASE_b
        --- CASE_a.py
        K = 2
        def f(x): return x * K
        --- CASE_b.py
        K = 3
        def f(x): return x * K""",
    "getattr_on_module": """
        import CASE_lib
        name = "k".upper()
        def f(x): return x * getattr(CASE_lib, name)
        --- CASE_lib.py
        K = <<2|3>>""",
    "missing_attribute": """
        import CASE_lib
        def f(x): return x * getattr(CASE_lib, "K", 2)
        --- CASE_lib.py
        <<J|K>> = 3""",
    "import_module": """
        import importlib
        def f(x): return x * importlib.import_module("CASE" + "_lib").K
        --- CASE_lib.py
        K = <<2|3>>""",
    "eval": "K = <<2|3>>\ndef f(x): return x * eval('K')",
    "thread_local": """
        import threading
        local = threading.local(); local.k = <<2|3>>
        def f(x): return x * local.k""",
    "context_variable": """
        import contextvars
        k = contextvars.ContextVar("k", default=1); k.set(<<2|3>>)
        def f(x): return x * k.get()""",
    "cached_property": """
        class Config:
            base = <<2|3>>
            @functools.cached_property
            def k(self): return self.base
        c = Config()
        def f(x): return x * c.k""",
    "depends_on_value": """
        def f(x): return x
        show((cached_jit(f, depends_on=["<<v1|v2>>"])(X), "<<v1|v2>>"))""",
}

CALL = {
    "shape": "def f(x): return x + 1\nshow(cached_jit(f)(np.ones(<<2|3>>)))",
    "dtype": "def f(x): return x + 1\nshow(cached_jit(f)(np.ones(2, '<<int32|int16>>')))",
    "weak_argument": "def f(x): return x + 1\nshow(cached_jit(f)(<<1.0|np.float32(1)>>))",
    "structure": "def f(x): return x\nshow(cached_jit(f)(<<[X, None]|[None, X]>>))",
    "dict_key": "def f(x): return x\nshow(cached_jit(f)({'<<a|b>>': X}))",
    "keywords": "def f(a=1, b=2): return a - b\nshow(cached_jit(f)(<<a|b>>=X))",
    "committed": "def f(x): return x + 1\nshow(cached_jit(f)(jax.device_put(X, <<None|D[0]>>)))",
    "device": "def f(x): return x + 1\nshow(cached_jit(f)(jax.device_put(X, D[<<1|2>>])))",
    "sharding": """
        def f(x): return x + 1
        x = jax.device_put(np.ones((4, 4)), NamedSharding(Mesh(D, "i"), P(<<"i"|None, "i">>)))
        show(cached_jit(f)(x))""",
    "mesh_order": """
        def f(x): return jnp.cumsum(x)
        mesh = Mesh(D[<<[2, 0, 3, 1]|[3, 2, 1, 0]>>], "i")
        y = cached_jit(f)(jax.device_put(np.arange(8.0), NamedSharding(mesh, P("i"))))
        show((y, [shard.device.id for shard in y.addressable_shards]))""",
    "layout": """
        from jax.experimental.layout import Format, Layout
        def f(x): return x + 1
        placed = Format(Layout(<<(0, 1)|(1, 0)>>), jax.sharding.SingleDeviceSharding(D[0]))
        x = jax.device_put(np.arange(6.0).reshape(2, 3), placed)
        show((cached_jit(f)(x), x.format.layout.major_to_minor))""",
    "in_shardings": """
        def f(x): return x + 1
        sharding = NamedSharding(Mesh(D, "i"), P(<<"i"|>>))
        g = cached_jit(f, in_shardings=sharding)
        show((g(np.ones(4, "float32")), g(jnp.ones(4))))""",
    "out_shardings": """
        def f(x): return jnp.ones(4) * x[0]
        show(cached_jit(f, out_shardings=NamedSharding(Mesh(D, "i"), P(<<"i"|>>)))(X))""",
    "donation": """
        def f(x): return x + 1
        x = jnp.ones(3) + 1
        show((cached_jit(f, donate_argnums=<<()|0>>)(x), x.is_deleted()))""",
    "key_implementation": """
        def f(key): return jax.random.split(key), jax.random.normal(key)
        g, key = cached_jit(f), jax.random.key(0, impl="<<threefry2x32|rbg>>")
        show((g(key), g(key)))""",
}

AMBIENT = {
    "x64": """
        def f(x): return jnp.arange(3)
        with jax.enable_x64(<<False|True>>): show(cached_jit(f)(X))""",
    "option_read_by_user": """
        def f(x): return x * len(jax.config.jax_default_prng_impl)
        with jax.default_prng_impl("<<rbg|unsafe_rbg>>"): show(cached_jit(f)(X))""",
    "partitionable": """
        def f(x): return jax.random.uniform(jax.random.key(0), (4,))
        with jax.threefry_partitionable(<<True|False>>): show(cached_jit(f)(X))""",
    "default_device": """
        def f(x): return x + 1
        with jax.default_device(D[<<1|2>>]): show(cached_jit(f)(X))""",
    "current_mesh": """
        def f(x): return jax.lax.with_sharding_constraint(jnp.ones(4), P("i"))
        with jax.set_mesh(Mesh(D[:<<2|4>>], "i")): show(cached_jit(f)(X))""",
    "patched_function": """
        patch(jnp, "sinh", <<jnp.sinh|jnp.cosh>>)
        def f(x): return jnp.sinh(x)""",
    "patched_under_a_library": """
        import CASE_dist
        <<pass|patch(jax.nn, "softplus", functools.wraps(jax.nn.softplus)(lambda x: x))>>
        def f(x): return CASE_dist.g(x)
        --- site-packages/CASE_dist.py
        import jax
        def g(x): return jax.nn.softplus(x)""",
    "patched_through_a_variable": """
        <<pass|patch(jax.nn, "selu", jax.nn.elu)>>
        def apply(module, name, x): return getattr(module, name)(x)
        def f(x): return apply(jax.nn, "SELU".lower(), x)""",
    "patched_library_method": """
        import CASE_dist
        <<pass|CASE_dist.Layer.go = lambda self, x: x>>
        def f(x): return CASE_dist.g(x)
        --- site-packages/CASE_dist.py
        class Layer:
            def go(self, x): return x * 2
        def g(x): return Layer().go(x)""",
    "replaced_derivative_rule": """
        from jax.interpreters import ad
        rule = lambda p, t, **_: (p[0], t[0])
        <<pass|cleanup(mock.patch.dict(ad.primitive_jvps, {jax.lax.cbrt_p: rule}))>>
        def f(x): return jax.jvp(jax.lax.cbrt, (x,), (x,))""",
    "library_flag": """
        import CASE_dist
        CASE_dist.flags.fast = <<False|True>>
        def f(x): return CASE_dist.g(x)
        --- site-packages/CASE_dist.py
        import types
        flags = types.SimpleNamespace(fast=False)
        def g(x): return x * (2 if flags.fast else 3)""",
    "library_stack": """
        import CASE_dist
        def f(x): return CASE_dist.g(x)
        with CASE_dist.scaled(<<2|3>>): show(cached_jit(f)(X))
        --- site-packages/CASE_dist.py
        import contextlib
        stack = []
        @contextlib.contextmanager
        def scaled(k):
            stack.append(k); yield; stack.pop()
        def g(x):
            with scaled(5): return x * stack[0]""",
}

OUTSIDE = {
    "variable": """
        setenv("CASE", "<<2|3>>")
        def f(x): return x * int(os.environ["CASE"])""",
    "unset_variable": """
        <<pass|setenv("CASE", "3")>>
        def f(x): return x * int(os.getenv("CASE", 2))""",
    "probed_variable": """
        <<pass|setenv("CASE", "")>>
        def f(x): return x * ("CASE" in os.environ)""",
    "variable_in_library": """
        import CASE_dist
        setenv("CASE", "<<2|3>>")
        def f(x): return CASE_dist.g(x)
        --- site-packages/CASE_dist.py
        import os
        def g(x): return x * int(os.environ["CASE"])""",
    "variable_at_late_import": """
        setenv("CASE", "<<2|3>>")
        def f(x):
            import CASE_dist
            return CASE_dist.g(x)
        --- site-packages/CASE_dist.py
        import os
        K = int(os.environ["CASE"])
        def g(x): return x * K""",
    "file": "def f(x): return x * int(open('CASE.txt').read())\n--- CASE.txt\n<<2|3>>",
    "pathlib": "def f(x): return x * int(Path('CASE.txt').read_text())\n--- CASE.txt\n<<2|3>>",
    "loadtxt": "def f(x): return x * np.loadtxt('CASE.txt')\n--- CASE.txt\n<<2|3>>",
    "probed_file": "def f(x): return x * os.path.exists('CASE.b')\n--- CASE.<<a|b>>",
    "probed_path": "def f(x): return x * Path('CASE.b').is_file()\n--- CASE.<<a|b>>",
    "missing_file": """
        def f(x):
            try: return x * int(open("CASE.b").read())
            except OSError: return x
        --- CASE.<<a|b>>
        3""",
    "listing": "def f(x): return x * len(os.listdir('CASE_d')[0])\n--- CASE_d/<<a|bb>>",
    "glob": "def f(x): return x * len(list(Path('CASE_d').glob('*.b')))\n--- CASE_d/x.<<a|b>>",
    "memoized_earlier": """
        setenv("CASE", "<<2|3>>")
        @functools.cache
        def k(): return int(os.environ["CASE"])
        k()
        def f(x): return x * k()""",
    "memoized_earlier_bounded": """
        @functools.lru_cache(4)
        def k(name): return int(open(name).read())
        k("CASE.txt")
        def f(x): return x * k("CASE.txt")
        --- CASE.txt
        <<2|3>>""",
    "memoized_during": """
        setenv("CASE", "<<2|3>>")
        @functools.cache
        def k(): return int(os.environ["CASE"])
        def f(x): return x * k()""",
    "memoized_in_library": """
        import CASE_dist
        setenv("CASE", "<<2|3>>")
        CASE_dist.k()
        def f(x): return CASE_dist.g(x)
        --- site-packages/CASE_dist.py
        import functools, os
        @functools.cache
        def k(): return int(os.environ["CASE"])
        def g(x): return x * k()""",
    "traced_earlier": """
        setenv("CASE", "<<2|3>>")
        inner = jax.jit(lambda x: x * int(os.environ["CASE"]))
        inner(X)
        def f(x): return inner(x)""",
    "scanned_earlier": """
        K = <<2|3>>
        def body(c, x): return c + x * K, None
        jax.lax.scan(body, X[0], X)
        def f(x): return jax.lax.scan(body, x[0], x)[0]""",
    "static_callable_traced_earlier": """
        K = <<2|3>>
        def scale(x): return x * K
        jnp.piecewise(X, [X > 0], [scale])
        def f(x): return jnp.piecewise(x, [x > 0], [scale])""",
    "itself_traced_earlier": """
        K = <<2|3>>
        def f(x): return x * K
        jax.jit(f)(X)""",
    "depends_on_folder": """
        def f(x): return x
        show((cached_jit(f, depends_on=[Path("CASE_d")])(X), <<2|3>>))
        --- CASE_d/deep/table.csv
        <<2|3>>""",
}

# Reads that hide behind an earlier trace, a library or the standard library.
INDIRECT = {
    "fori_loop_helper_edited": """
        def force(c): return c * <<2|3>>
        def body(i, c): return force(c)
        def f(x): return jax.lax.fori_loop(0, 2, body, x)
        f(X)""",
    "fori_loop_two_cached": """
        K = <<2|3>>
        def body(i, c): return c * K
        def short(x): return jax.lax.fori_loop(0, 1, body, x)
        def f(x): return jax.lax.fori_loop(0, 2, body, x)
        cached_jit(short)(X)""",
    "fori_dynamic_two": """
        K = <<2|3>>
        def body(i, c): return c * K
        def f(x): return jax.lax.fori_loop(0, x[1].astype(int), body, x)
        jax.jit(lambda x: f(x))(X)""",
    "remat_static_earlier": """
        K = <<2|3>>
        def g(x, n): return x * K * n
        def run(x): return jax.checkpoint(g, static_argnums=1)(x, 1)
        run(jnp.asarray(X))
        def f(x): return run(x)""",
    "pmap_earlier": """
        K = <<2|3>>
        def g(x): return x * K
        p = jax.pmap(g)
        def run(x): return p(x)
        run(jnp.asarray(X))
        def f(x): return run(x)""",
    "at_apply_earlier": """
        K = <<2|3>>
        def g(x): return x * K
        def run(x): return x.at[0].apply(g)
        run(jnp.asarray(X))
        def f(x): return run(x)""",
    "equal_callable_earlier": """
        K = <<2|3>>
        @dataclasses.dataclass(frozen=True)
        class Step:
            dt: float
            def __call__(self, c, x): return c + x * K * self.dt, None
        step = Step(0.5)
        jax.lax.scan(step, X[0], X)
        def f(x): return jax.lax.scan(Step(0.5), x[0], x)[0]""",
    "parse_args_in_trace": """
        import argparse
        patch(sys, "argv", ["train.py", "--k", "<<2|3>>"])
        def options():
            parser = argparse.ArgumentParser()
            parser.add_argument("--k", type=float)
            return parser.parse_args()
        def f(x): return x * options().k""",
    "log_level": """
        import logging
        logging.getLogger("CASE").setLevel(<<logging.INFO|logging.DEBUG>>)
        def f(x): return x * (2 if logging.getLogger("CASE").isEnabledFor(logging.DEBUG) else 3)""",
    "decimal_context": """
        import decimal
        cleanup(decimal.localcontext(prec=<<2|3>>))
        def f(x): return x * float(decimal.Decimal(1) / 3)""",
    "decimal_exponent_limit": """
        import decimal
        cleanup(decimal.localcontext(prec=3, Emin=<<-9|-1>>))
        def f(x): return x * float(decimal.Decimal(1) / 300)""",
    "method_that_numpy_calls": """
        class Table:
            def __init__(self): self.best = <<2|3>>
            def argmax(self, **_): return self.best
        table = Table()
        def f(x):
            assert np.issubdtype(x.dtype, np.floating)
            return x * np.argmax(table) + np.argsort([3, 1, 2])""",
    "method_that_numpy_looks_for": """
        class Table:
            def __array__(self, *_, **__): return np.arange(3)
            <<pass|def argmax(self, **_): return 7>>
        table = Table()
        def f(x): return x * np.argmax(table)""",
    "decimal_trap": """
        import decimal
        cleanup(decimal.localcontext(traps=<<[]|[decimal.Inexact]>>))
        def f(x):
            try: return x * float(decimal.Decimal(1) / 3)
            except ArithmeticError: return x""",
    "eval_in_library_namespace": """
        g = eval("lambda x: sin(x) * <<2|3>>", dict(vars(jnp)))
        def f(x): return g(x)""",
    "deprecated_helper": """
        import warnings
        deprecated = getattr(warnings, "deprecated", lambda _: lambda g: g)
        K = <<2|3>>
        @deprecated("use another")
        def helper(x): return x * K
        def f(x): return helper(x)""",
    "optional_import_probed_earlier": """
        def has_extra():
            try:
                import CASE_extra
            except ImportError:
                return False
            return True
        has_extra()
        def f(x): return x * (2 if has_extra() else 3)
        --- CASE_<<extra|other>>.py""",
    "library_relative_import": """
        import CASE_dist.config
        CASE_dist.config.K = <<2|3>>
        def f(x): return CASE_dist.g(x)
        --- site-packages/CASE_dist/__init__.py
        def g(x):
            from .config import K
            return x * K
        --- site-packages/CASE_dist/config.py
        K = 1""",
    "library_imports_submodule": """
        import CASE_dist.config
        CASE_dist.config.K = <<2|3>>
        def f(x): return CASE_dist.g(x)
        --- site-packages/CASE_dist/__init__.py
        def g(x):
            from CASE_dist import config
            return x * config.K
        --- site-packages/CASE_dist/config.py
        K = 1""",
    "library_getattr_on_module": """
        import CASE_dist
        CASE_dist.config.K = <<2|3>>
        def f(x): return CASE_dist.g(x)
        --- site-packages/CASE_dist/__init__.py
        from . import config
        def g(x): return x * getattr(config, "K", 1)
        --- site-packages/CASE_dist/config.py
        K = 1""",
    "getattr_on_library_module": """
        import CASE_dist
        CASE_dist.scale = <<2|3>>
        def setting(name): return getattr(CASE_dist, name)
        NAMES = ["scale"]
        def f(x): return x * setting(NAMES[0])
        --- site-packages/CASE_dist.py
        scale = 1""",
    "library_memo_with_argument": """
        import CASE_dist
        setenv("CASE", "<<2|3>>")
        CASE_dist.g(X)
        def f(x): return CASE_dist.g(x)
        --- site-packages/CASE_dist.py
        import functools, os
        def scale(): return int(os.environ["CASE"])
        @functools.cache
        def table(n): return n * scale()
        def g(x): return x * table(len(x))""",
    "library_memo_of_flag": """
        import CASE_dist
        CASE_dist.K = <<2|3>>
        CASE_dist.g(X)
        def f(x): return CASE_dist.g(x)
        --- site-packages/CASE_dist.py
        import functools
        K = 1
        @functools.cache
        def table(n): return n * K
        def g(x): return x * table(len(x))""",
    "library_weak_registry": """
        import CASE_dist
        class A: pass
        CASE_dist.scales[A] = <<2|3>>
        def f(x): return CASE_dist.g(A, x)
        --- site-packages/CASE_dist.py
        import weakref
        scales = weakref.WeakKeyDictionary()
        def g(c, x): return x * scales[c]""",
    "unpickled_class_attribute": """
        import pickle
        class Config: k = <<2|3>>
        Path("CASE.pkl").write_bytes(pickle.dumps(Config()))
        def f(x): return x * pickle.loads(Path("CASE.pkl").read_bytes()).k""",
    "abc_register": """
        import abc
        class Linear(abc.ABC): pass
        class Op: pass
        <<pass|Linear.register(Op)>>
        def f(x): return x * (2 if isinstance(Op(), Linear) else 3)""",
    "generic_base": """
        import typing
        class Small: k = 2
        class Large: k = 3
        class Base(typing.Generic[typing.TypeVar("T")]):
            def config(self): return typing.get_args(self.__orig_bases__[0])[0]
        class Model(Base[<<Small|Large>>]): pass
        def f(x): return x * Model().config().k""",
    "annotated_class": """
        import typing
        class Config: k = <<2|3>>
        class Model:
            config: Config
        def f(x): return x * typing.get_type_hints(Model)["config"].k""",
    "glob_with_literal": """
        def f(x): return x * len(list(Path("CASE_d").glob("*/done")))
        --- CASE_d/run/<<done|busy>>""",
}

CHANGES = CODE | VALUES | CALL | AMBIENT | OUTSIDE | INDIRECT

# Tracing raises after the edit, so no call is on record.
RAISING = {
    "warnings_as_errors": """
        import warnings
        def f(x): return x.astype("float64")
        with warnings.catch_warnings(action="<<ignore|error>>"):
            try: show(cached_jit(f)(X))
            except UserWarning: show("raised")""",
    "numpy_errstate": """
        def f(x): return x * (np.float32(1) / np.float32(0))
        with np.errstate(divide="<<ignore|raise>>"):
            try: show(cached_jit(f)(X))
            except FloatingPointError: show("raised")""",
}

# The edit must not cost the shortcut.
HARMLESS = {
    "jitted_function_in_result": """
        import CASE_dist
        def f(x): return CASE_dist.make(x)
        out = cached_jit(f)(X)
        show(jax.tree.structure(out) == jax.tree.structure(CASE_dist.make(X)))
        --- site-packages/CASE_dist.py
        import dataclasses, jax
        @jax.tree_util.register_dataclass
        @dataclasses.dataclass
        class Layer:
            w: object
            act: object = dataclasses.field(metadata=dict(static=True))
        def make(x): return Layer(x, jax.nn.silu)""",
    "comments": "<<|# One.\n\n>>def f(x):<<|  # Two.\n\n>>\n    return x * 2",
    "unrelated_code": "def other(): return <<1|2>>\nUNUSED = <<1|2>>\ndef f(x): return x * 2",
    "unrelated_name_in_module": """
        import CASE_lib
        def f(x): return x * CASE_lib.K
        --- CASE_lib.py
        import socket
        K, J, connection = 2, <<1|2>>, iter(i for i in ())""",
    "helper_that_does_not_run": """
        import time
        def rare(): return time.time() * OTHER
        OTHER = <<1|2>>
        def f(x): return rare() if x.ndim == 7 else x""",
    "printing_and_logging": """
        import logging, warnings
        log = logging.getLogger("CASE")
        def f(x):
            print("tracing"); log.warning("tracing"); warnings.warn("tracing", stacklevel=1)
            return x""",
    "seeded_generator": "def f(x): return x * np.random.default_rng(0).normal()",
    "sets": """
        A, B = {"alpha", "beta", "gamma"}, frozenset({("a", "b"), ("c", "d"), jnp.sin})
        def f(x): return x * len(sorted(A)[0]) * len(B) * ("a" in {"a", "b", "c"})""",
    "argument_values": "def f(x): return x + 1\ncached_jit(f)(X * <<1|2>>); show(0)",
    "earlier_trace_advances_generator": """
        rng = np.random.default_rng(0)
        inner = jax.jit(lambda x: x * rng.normal())
        inner(X)
        def f(x): return inner(x)
        show((cached_jit(f)(X), rng.normal()))""",
    "earlier_trace_advances_global_generator": """
        np.random.seed(0)
        def f(x): return x * np.random.normal()
        jax.eval_shape(f, X)
        show((cached_jit(f)(X), np.random.normal()))""",
    "earlier_trace_repeats_helper": """
        calls = []
        def count(): calls.append(1)
        @jax.jit
        def inner(x):
            count()
            return x
        inner(X)
        def f(x): return inner(x)
        show((cached_jit(f)(X), len(calls)))""",
    "opaque": """
        holder = types.SimpleNamespace(k=2, stream=(i for i in range(3)))
        def f(x): return x * holder.k""",
    "sys_modules": "K = 2\ndef f(x): return x * sys.modules[__name__].K",
    "stateful_callback": """
        seen = []
        def f(x):
            jax.debug.callback(lambda v: seen.append(v.sum()), x)
            return x
        cached_jit(f)(X); jax.effects_barrier(); show(seen)""",
    "stateless_callback": """
        def host(x): return np.sin(x)
        def f(x):
            jax.debug.print("{}", x, ordered=True)
            return jax.pure_callback(host, x, x) + jax.pure_callback(lambda v: v * 2, x, x)""",
}

# These never skip, and the reason must hold the given words.
DECLINED = {
    "scandir_size": (
        """
        def f(x): return x * sum(e.stat().st_size for e in os.scandir("CASE_d"))
        --- CASE_d/a
        <<1|111>>""",
        "scandir",
    ),
    "memoized_generator": (
        """
        @functools.cache
        def generator(): return np.random.default_rng(0)
        def f(x): return x * generator().normal()
        show((cached_jit(f)(X), generator().normal()))""",
        "memoizes a Generator",
    ),
    "cached_property_generator": (
        """
        class Model:
            @functools.cached_property
            def rng(self): return np.random.default_rng(0)
        model = Model()
        def f(x): return x * model.rng.normal()
        show((cached_jit(f)(X), model.rng.normal()))""",
        "memoizes a Generator",
    ),
    "callback_view": (
        """
        W = np.ones((2, 3), "float32")
        def host(row, v): return v * row
        def f(x): return jax.pure_callback(functools.partial(host, W[0]), x, x)
        g = cached_jit(f)
        a = g(X).block_until_ready(); W[:] = 2
        show((a, g(X)))""",
        "view",
    ),
    "clock": ("import time\ndef f(x): return x * (time.time() > 0)", "time.time"),
    "clock_by_alias": ("from time import monotonic as m\ndef f(x): return x * (m() > 0)", "clock"),
    "clock_in_closure": (
        """
        def make():
            import time
            def f(x): return x * (time.perf_counter() > 0)
            return f
        f = make()""",
        "clock",
    ),
    "datetime": ("import datetime\ndef f(x): return x * (datetime.date.today().year > 0)", "clock"),
    "clock_in_library": (
        """
        import CASE_dist
        def f(x): return x * CASE_dist.g()
        --- site-packages/CASE_dist.py
        import time
        def g(): return time.time() > 0""",
        "clock",
    ),
    "random": ("import random\ndef f(x): return x * (random.random() < 2)", "random"),
    "numpy_random": ("def f(x): return x * (np.random.rand() < 2)", "random"),
    "unseeded": ("def f(x): return x * (np.random.default_rng().random() < 2)", "random"),
    "uuid": ("import uuid\ndef f(x): return x * len(uuid.uuid4().hex)", "uuid4"),
    "network": ("import socket\ndef f(x):\n    socket.socket().close()\n    return x", "network"),
    "process": ("def f(x): return x * os.system('exit 0')", "system"),
    "thread": (
        """
        from concurrent.futures import ThreadPoolExecutor
        def f(x):
            with ThreadPoolExecutor(1) as pool: return x * pool.submit(int, 2).result()""",
        "thread",
    ),
    "too_large": (
        "big = [[] for _ in range(1_100_000)]\ndef f(x): return x * len(tuple(big))",
        "limit",
    ),
    "append": (
        "log = []\ndef f(x):\n    log.append(1)\n    return x\nshow((cached_jit(f)(X), log))",
        "changes global log",
    ),
    "counter": (
        "n = 0\ndef f(x):\n    global n\n    n += 1\n    return x\nshow((cached_jit(f)(X), n))",
        "changes global n",
    ),
    "iterator": (
        "it = iter([2, 3])\ndef f(x): return x * next(it)\nshow((cached_jit(f)(X), next(it)))",
        "changes global it",
    ),
    "generator_object": (
        """
        rng = np.random.default_rng(0)
        def f(x): return x * rng.normal()
        show((cached_jit(f)(X), rng.normal()))""",
        "changes rng",
    ),
    "array_write": (
        "w = np.zeros(3)\ndef f(x):\n    w[0] += 1\n    return x\nshow((cached_jit(f)(X), w))",
        "changes global w",
    ),
    "file_write": ("def f(x):\n    Path('CASE.out').write_text('')\n    return x", "writes"),
    "mutable_array": (
        """
        ref = jax.new_ref(jnp.zeros(3))
        def f(x): ref[...] += x
        cached_jit(f)(X); show(ref[...])""",
        "mutable array",
    ),
    "transformation": (
        "def f(x): return x * 2\nshow(jax.vmap(cached_jit(f))(X))",
        "under a transformation",
    ),
    "opted_out": ("def f(x): return x\nshow(cached_jit(f, skip_tracing=False)(X))", "skip_tracing"),
}
