"""Reads and effects that hide from a guess, by kind, and things beside a read that must not count.

The notation is that of `dependency_cases`.
"""

MEMOS = {
    "memo_over_a_config": """
        CONFIG = {"k": <<2|3>>}
        @functools.lru_cache
        def setting(name): return CONFIG[name]
        setting("k"); CONFIG["k"] = 5
        def f(x): return x * setting("k")""",
    "memo_of_a_trusted_function": """
        np.save("CASE.npy", <<2|3>>)
        load = functools.cache(np.load); load("CASE.npy")
        def f(x): return x * load("CASE.npy")""",
    "memoized_primitive_in_the_result": """
        Tagged = jax.tree_util.register_dataclass(dataclasses.make_dataclass("Tagged", ["v", "tag"]), ["v"], ["tag"])
        @functools.cache
        def name(primitive): return primitive.name
        def f(x):
            primitive = jax.make_jaxpr(jax.lax.<<sin|cos>>)(x).eqns[0].primitive
            return Tagged(x * len(name(primitive)), primitive)
        result = cached_jit(f)(X)
        show((result.v, result.tag.name, result.tag in (jax.lax.sin_p, jax.lax.cos_p)))""",
    "memo_by_hand": """
        TABLE = {}
        def load(path):
            if path not in TABLE: TABLE[path] = int(Path(path).read_text())
            return TABLE[path]
        load("CASE.txt")
        def f(x): return x * load("CASE.txt")
        --- CASE.txt
        <<2|3>>""",
    "memo_filled_only_when_checking": """
        K = 2
        @functools.cache
        def k(): return K
        <<pass|K = 3; k(); K = 2>>
        def f(x): return x * k()""",
    "memo_filled_by_an_earlier_trace": """
        class Config: pass
        config = Config(); config.k = <<2|3>>
        @functools.cache
        def k(): return config.k
        cached_jit(lambda x: x + k())(X)
        def f(x): return x * k()""",
    "trace_shared_with_a_skipped_function": """
        K = <<2|3>>
        helper = jax.jit(lambda x: x * K)
        cached_jit(lambda x: helper(x) + 1)(X)
        def f(x): return helper(x)""",
    "trace_made_under_an_older_global": """
        K = <<2|3>>
        helper = jax.jit(lambda x: x * K)
        jax.eval_shape(helper, X); K = 2
        def f(x): return helper(x)""",
    "trace_made_only_when_checking": """
        K = 2
        helper = jax.jit(lambda x: x * K)
        <<pass|K = 3; jax.eval_shape(helper, X); K = 2>>
        def f(x): return helper(x)""",
    "reduction_traced_earlier": """
        K = <<2|3>>
        def combine(a, b): return a + b * K
        jax.eval_shape(lambda x: jax.lax.reduce(x, 0.0, combine, (0,)), X)
        def f(x): return jax.lax.reduce(x, 0.0, combine, (0,))""",
    "weak_table": """
        import weakref
        class Model: k = <<2|3>>
        model, BY_NAME = Model(), weakref.WeakValueDictionary()
        BY_NAME["m"] = model
        def f(x): return x * BY_NAME["m"].k""",
    "attribute_named_like_a_cache": """
        class Model:
            def __init__(self): self.kv_cache = {"k": <<2|3>>}
        model = Model()
        def f(x): return x * model.kv_cache["k"]""",
    "memoized_class_with_a_metaclass": """
        class Meta(type): pass
        @functools.cache
        def make():
            class Layer(metaclass=Meta): k = <<2|3>>
            return Layer
        def f(x): return x * make().k""",
    "attribute_on_a_memo": """
        g = functools.cache(lambda: 1); g.k = <<2|3>>
        def f(x): return x * g.k""",
    "cached_property_that_raised": """
        class Config:
            @functools.cached_property
            def k(self): raise AttributeError
        c = Config()
        <<pass|c.k = 3>>
        def f(x): return x * getattr(c, "k", 2)""",
    "memo_that_raised": """
        T = {}
        @functools.cache
        def k(name): return T[name]
        <<pass|T["k"] = 3; k("k"); T.clear()>>
        def f(x):
            try: return x * k("k")
            except KeyError: return x""",
    "cached_property_in_a_copy": """
        import copy
        class Config:
            @functools.cached_property
            def k(self): return 2
        c = Config()
        <<pass|c.k = 3>>
        def f(x): return x * copy.copy(c).k""",
    "cached_property_in_a_memo": """
        class Config:
            @functools.cached_property
            def k(self): return 2
        @functools.cache
        def config(): return Config()
        <<pass|config().k = 3>>
        def f(x): return x * config().k""",
    "cached_property_in_an_inherited_memo": """
        class Config:
            @functools.cached_property
            def k(self): return 2
        @functools.cache
        def config(): return Config()
        cached_jit(lambda x: x + config().k)(X)
        config().k = <<4|3>>
        def f(x): return x * config().k""",
    "jax_option_in_a_memo_when_checking": """
        @functools.cache
        def bits(): return jnp.finfo(jax.dtypes.canonicalize_dtype(float)).bits
        with jax.enable_x64(True): <<pass|cached_jit(lambda x: x + bits())(X)>>
        def f(x): return x * bits()""",
    "whole_then_item_when_checking": """
        CFG = {"k": 2}
        helper = jax.jit(lambda x: x * CFG["k"])
        def first(x):
            n = len(dict(CFG))
            return helper(x) + n
        <<pass|CFG["k"] = 3; cached_jit(first)(X); CFG["k"] = 2>>
        def f(x): return helper(x)""",
    "memo_numpy_key": """
        K = 2
        @functools.cache
        def k(a, b): return K * a
        <<pass|K = 3; k(np.int64(2), 1); K = 2>>
        def f(x): return x * k(2, 1)""",
    "memo_enum_key": """
        import enum
        class E(enum.StrEnum): A = "a"
        K = 2
        @functools.cache
        def k(a, b): return K
        <<pass|K = 3; k(E.A, 1); K = 2>>
        def f(x): return x * k("a", 1)""",
    "memo_of_a_class_left_alone": """
        @functools.cache
        @dataclasses.dataclass
        class Settings: k: int = <<2|3>>
        def f(x): return x * Settings().k""",
    "inherited_computed_name": """
        cfg = types.SimpleNamespace(k=<<2|3>>)
        def get(name): return getattr(cfg, name)
        helper = jax.jit(lambda x: x * get("k"))
        cached_jit(lambda x: helper(x) + 1)(X)
        def f(x): return helper(x)""",
    "inherited_import_by_name": """
        import importlib
        helper = jax.jit(lambda x: x * importlib.import_module("CASE_lib").K)
        cached_jit(lambda x: helper(x) + 1)(X)
        def f(x): return helper(x)
        --- CASE_lib.py
        K = <<2|3>>""",
    "cached_property_of_none": """
        class Config:
            @functools.cached_property
            def k(self): return self.base
        c = Config(); c.base = <<None|3>>; c.k; c.base = 5
        def f(x): return x * (c.k or 2)""",
    "same_override_twice": """
        stack = [1]
        helper = jax.jit(lambda x: x * stack[-1])
        def run(x):
            stack.append(<<2|3>>); y = helper(x); stack.pop()
            return y
        cached_jit(lambda x: run(x) + 1)(X)
        def f(x): return run(x)""",
    "unrelated_override": """
        stack, K = [1], <<2|3>>
        helper = jax.jit(lambda x: x * K)
        def run(x):
            stack.append(object()); y = helper(x); stack.pop()
            return y
        cached_jit(lambda x: run(x) + 1)(X)
        def f(x): return run(x)""",
}
DYNAMIC = {
    "computed_name_in_a_module": """
        import CASE_lib
        def pick(names): return getattr(CASE_lib, "".join(names))
        def f(x): return x * pick("TABLE")
        --- CASE_lib.py
        import numpy
        TABLE = numpy.full(3, <<2|3>>)""",
    "module_in_an_object": """
        import CASE_lib
        context = types.SimpleNamespace(settings=CASE_lib)
        def unwrap(c): return c.settings
        def f(x): return x * unwrap(context).K
        --- CASE_lib.py
        K = <<2|3>>""",
    "function_picked_from_globals": """
        from CASE_lib import build
        def f(x): return build("net")(x)
        --- CASE_lib.py
        def net(x, k=<<2|3>>): return x * k
        def build(name): return globals()[name]""",
    "name_in_builtins": """
        import builtins
        cleanup(mock.patch.object(builtins, "CASE", <<2|3>>, create=True))
        def f(x): return x * CASE""",
    "argv": "patch(sys, 'argv', ['<<2|3>>'])\ndef f(x): return x * int(sys.argv[-1])",
    "attrgetter_and_format": """
        import operator
        class Config: pass
        c = Config(); c.a, c.b = 1, <<2|3>>
        def f(x): return x * operator.attrgetter("a")(c) * int("{0.b}".format(c))""",
    "vars_and_copy": """
        import copy
        class Config: pass
        c = Config(); c.k = <<2|3>>
        def f(x): return x * sum(vars(copy.copy(c)).values())""",
    "past_getattribute": """
        class Config: pass
        c = Config(); c.k = <<2|3>>
        def f(x): return x * object.__getattribute__(c, "K".lower())""",
    "class_through_type": """
        class Model:
            k = <<2|3>>
            def scale(self): return type(self).k
        model = Model()
        def f(x): return x * model.scale()""",
    "class_through_super": """
        class Base: k = <<2|3>>
        class Model(Base):
            k = 1
            def scale(self): return super().k
        model = Model()
        def f(x): return x * model.scale()""",
    "match_statement": """
        @dataclasses.dataclass
        class Point: a: int
        p = Point(<<2|3>>)
        def f(x):
            match p:
                case Point(a): return x * a""",
    "static_data_made_at_each_flatten": """
        class Meta:
            def __init__(self, k): self.k = k
            def __eq__(self, other): return True
            def __hash__(self): return 0
        class Box:
            def __init__(self, v, k): self.v, self.k = v, k
        jax.tree_util.register_pytree_node(Box, lambda b: ((b.v,), Meta(b.k)), lambda m, c: Box(c[0], m.k))
        def f(box): return box.v * box.k
        show(cached_jit(f)(Box(X, <<2|3>>)))""",
    "nested_config": """
        cfg = types.SimpleNamespace(model=types.SimpleNamespace(depth=<<2|3>>))
        def f(x): return x * cfg.model.depth""",
    "attribute_of_self": """
        class Filter:
            def __init__(self): self.spread = <<2|3>>
            def f(self, x): return x * self.spread
        show(cached_jit(Filter().f)(X))""",
    "two_imports_on_a_line": """
        def f(x):
            import CASE_a, CASE_b
            return x * CASE_b.K
        --- CASE_a.py
        import CASE_b
        --- CASE_b.py
        K = <<2|3>>""",
    "submodule_appears": """
        import CASE_pkg
        <<pass|import CASE_pkg.extra>>
        def f(x): return x * (2 + hasattr(CASE_pkg, "extra"))
        --- CASE_pkg/__init__.py
        --- CASE_pkg/extra.py""",
    "submodule_goes": """
        import CASE_pkg
        <<import CASE_pkg.extra|pass>>
        def f(x): return x * (2 + hasattr(CASE_pkg, "extra"))
        --- CASE_pkg/__init__.py
        --- CASE_pkg/extra.py""",
    "modules_that_the_hook_uses": """
        import threading
        patch(sys, "argv", ["<<2|3>>"])
        def f(x): return x * int([sys][0].argv[0]) * bool([threading][0].TIMEOUT_MAX)""",
    "hook_with_static_getattribute": """
        class C:
            __getattribute__ = staticmethod(lambda name: <<2|3>>)
        c = C()
        def f(x): return x * [c][0].k""",
    "protocol": """
        import typing
        @typing.runtime_checkable
        class Scaled(typing.Protocol): k: int
        class Layer: pass
        layer = Layer(); layer.<<j|k>> = 1
        def f(x): return x * (2 + isinstance(layer, Scaled))""",
    "key_that_misses": """
        @dataclasses.dataclass(frozen=True)
        class Key: n: int
        TABLE = {Key(<<2|3>>): 5}
        def f(x): return x * TABLE.get(Key(3), 1)""",
    "members_of_a_class": """
        class Layer:
            a = 1
            <<|b = 2>>
        layer = Layer()
        def f(x): return x * [layer][0].a * len([name for name in vars(Layer)])""",
    "operator_that_is_a_class_method": """
        class Layer:
            k = <<2|3>>
            @classmethod
            def __call__(cls): return cls.k
        layer = Layer()
        def f(x): return x * layer()""",
    "one_line_helper_called_again": """
        cfg = {"a": 1, "b": 1, "c": 1, "k": <<2|3>>}
        get = lambda key: cfg[key]
        def f(x): return x * get("a") * get("b") * get("k")""",
    "one_line_getattr": """
        cfg = types.SimpleNamespace(a=1, b=1, k=<<2|3>>)
        def get(name): return getattr(cfg, name)
        def f(x): return x * get("a") * get("b") * get("k")""",
    "positional_only_and_keywords": """
        cfg = {"k": <<2|3>>}
        def get(c, /, **rest): return rest["c"]["k"]
        def f(x): return x * get(0, c=cfg)""",
}
INTROSPECTION = {
    "annotation_by_signature": """
        import inspect
        class A: k = <<2|3>>
        def h(a: A): pass
        def f(x): return x * inspect.signature(h).parameters["a"].annotation.k""",
    "annotation_of_a_class": """
        class Model:
            width: <<int|float>>
        def f(x): return x * len(Model.__annotations__["width"].__name__)""",
    "annotation_of_a_field": """
        @dataclasses.dataclass
        class Model:
            width: <<int|float>> = 1
        def f(x): return x * len(dataclasses.fields(Model)[0].type.__name__)""",
    "docstring": "class A:\n    '<<2|3>>'\ndef f(x): return x * int(A.__doc__)",
    "closure_cell": """
        g = (lambda k: lambda: k)(<<2|3>>)
        def f(x): return x * g.__closure__[0].cell_contents""",
    "order_of_a_set": """
        c = types.SimpleNamespace(s=set(<<[0, 8]|[8, 0]>>))
        def f(x): return jnp.array(list(getattr(c, "s")))""",
    "option_for_logs": """
        cleanup(jax.explain_cache_misses(<<False|True>>))
        def f(x): return x * (2 + jax.config.jax_explain_cache_misses)""",
    "level_of_a_logger_asked_for": """
        import logging
        logging.getLogger("CASE").setLevel(<<10|20>>)
        def f(x): return x * logging.getLogger("CASE").level""",
    "base_of_a_view": """
        W = np.array([1., <<2|3>>]); V = W[:1]
        def f(x): return x * V.base[1]""",
    "subclass_of_path": """
        class Folder(type(Path())): k = <<2|3>>
        p = Folder("a")
        def f(x): return x * (p / "b").k""",
    "type_alias_value": """
        import typing
        Size = typing.NewType("Size", <<int|float>>)
        def f(x): return x * len(Size.__supertype__.__name__)""",
    "typevar_bound": """
        import typing
        T = typing.TypeVar("T", bound=<<int|float>>)
        def f(x): return x * len(T.__bound__.__name__)""",
    "text_of_a_signature": """
        import inspect
        def h(a: <<int|float>>): pass
        def f(x): return x * len(str(inspect.signature(h)))""",
    "descriptor_operator_reads_owner": """
        class D:
            def __get__(self, obj, owner): return lambda: owner.k
        class M:
            k = <<2|3>>
            __call__ = D()
        m = M()
        def f(x): return x * m()""",
    "effective_level": """
        import logging
        log = logging.getLogger("CASE.child"); logging.getLogger("CASE").setLevel(<<10|20>>)
        def f(x): return x * [log][0].parent.level""",
    "handlers_of_a_held_logger": """
        import logging
        log = logging.getLogger("CASE")
        <<pass|log.addHandler(logging.NullHandler())>>
        def f(x):
            log.info("a")
            return x * (2 + len(log.handlers))""",
    "state_of_an_object": """
        class C: pass
        c = C(); c.k = <<2|3>>
        def f(x): return x * object.__getstate__(c)["k"]""",
}
FRAMES = {
    "own_frames_variables": """
        import inspect
        TABLE = {"k": <<2|3>>}
        def peek(): return inspect.currentframe().f_back.f_locals["table"]["k"]
        def f(x):
            table = TABLE
            return x * peek()""",
    "own_frames_later_variables": """
        TABLE = {"k": <<2|3>>}
        def f(x):
            frame = sys._getframe()
            frame.f_locals
            table = TABLE
            return x * frame.f_locals["table"]["k"]""",
    "own_frames_closure": """
        def make(k):
            def f(x):
                if x.ndim > 5: return k
                return x * sys._getframe().f_locals["k"]
            return f
        f = make(<<2|3>>)""",
    "own_frames_key_rewritten": """
        TABLE = {"a": 4, "b": <<2|3>>}
        def rewrite():
            sys._getframe(1).f_locals["key"] = "b"
            return 1
        def f(x):
            key = "a"
            return x * rewrite() * TABLE[key]""",
    "callers_globals": """
        K = <<2|3>>
        def peek(): return sys._getframe(1).f_globals["K"]
        def f(x): return x * peek()""",
    "callers_name_past_a_context_manager": """
        import contextlib
        @contextlib.contextmanager
        def scope(): yield sys._getframe(2).f_code.co_name
        def <<ab|abc>>(x):
            with scope() as name: return x * len(name)
        def f(x): return <<ab|abc>>(x)""",
}
REGISTRIES = {
    "registry_row_that_is_used": """
        class A: pass
        class B: pass
        RULES = {A: (lambda: <<2|3>>,), B: (open,)}
        def rule(cls): return RULES[cls][0]() if cls in RULES else 0
        def f(x): return x * rule(A)""",
    "registry_gains_a_row": """
        class A: pass
        class B: pass
        RULES = {<<B|A>>: 2}
        def rule(cls): return RULES.get(cls, 5)
        def f(x): return x * rule(A)""",
    "registry_keys_swapped": """
        a, b = object(), object()
        RULES = {<<a: [2], b: [3]|b: [2], a: [3]>>}
        def rule(key): return RULES[key][0]
        def f(x): return x * rule(a)""",
    "registry_of_primitives": """
        RULES = {jax.lax.<<sin_p|cos_p>>: 2}
        def f(x):
            primitive = jax.make_jaxpr(jax.lax.sin)(x).eqns[0].primitive
            return x * RULES.get(primitive, 5)""",
    "registry_key_comes_to_equal_another": """
        class A: pass
        class Meta(type):
            <<pass|__hash__ = lambda _: hash(A); __eq__ = lambda _, other: other is A>>
        RULES = {Meta("B", (), {}): 2}
        def rule(cls): return RULES.get(cls, 5)
        def f(x): return x * rule(A)""",
    "subclass_hook_calls_a_helper": """
        import abc
        def fits(cls): return <<True|False>>
        class A(abc.ABC):
            @classmethod
            def __subclasshook__(_, cls): return fits(cls)
        isinstance(1, A)
        def f(x): return x * (2 + isinstance(1, A))""",
    "callee_swapped_for_a_while": """
        import CASE_helper as helper
        def f(x):
            old, helper.size = helper.size, len
            y = helper.scale(x)
            helper.size = old
            return helper.scale(y)
        --- CASE_helper.py
        ITEMS, size = [<<2|3>>], sum
        def scale(x): return x * size(ITEMS)""",
    "global_swapped_for_a_while": """
        import CASE_helper as helper
        def f(x):
            old, helper.k = helper.k, lambda: <<2|3>>
            try: return helper.scale(x)
            finally: helper.k = old
        --- CASE_helper.py
        def k(): return 1
        def scale(x): return x * k()""",
    "global_read_during_and_after_a_swap": """
        import CASE_helper as helper
        def f(x):
            old, helper.K = helper.K, 7
            y = helper.scale(x)
            helper.K = old
            return helper.scale(y)
        --- CASE_helper.py
        K = <<2|3>>
        def scale(x): return x * K""",
    "mapping_proxy_in_the_result": """
        Box = jax.tree_util.register_dataclass(dataclasses.make_dataclass("Box", ["v", "tag"]), ["v"], ["tag"])
        Box.__module__ = __name__
        def f(x): return Box(x, types.MappingProxyType({"k": <<2|3>>}))
        result = cached_jit(f)(X)
        show((type(result.tag).__name__, dict(result.tag)))""",
}
PATCHES = {
    "defaults_of_a_jax_function": """
        patch(jax.nn.leaky_relu.__wrapped__, "__defaults__", (0.01,))
        patch(jax.nn.gelu, "__defaults__", (<<True|False>>,))
        def f(x): return jax.nn.gelu(x)""",
    "swapped_rule": """
        from jax.interpreters import ad
        cleanup(mock.patch.dict(ad.primitive_jvps, {jax.lax.asinh_p: ad.primitive_jvps[jax.lax.<<asinh|sinh>>_p]}))
        def f(x): return jax.jvp(jax.lax.asinh, (x,), (x,))[1]""",
    "what_a_patch_reads": """
        from jax.interpreters import ad
        K = <<2|3>>
        cleanup(mock.patch.dict(ad.primitive_jvps, {jax.lax.ceil_p: lambda p, t: (p[0], t[0] * K)}))
        def f(x): return jax.jvp(jax.lax.ceil, (x,), (x,))[1]""",
}
REPLAYED = {
    "warning": """
        import warnings
        def f(x):
            warnings.warn("<<old|older>>", DeprecationWarning)
            return x
        with warnings.catch_warnings(record=True, action="always") as caught: cached_jit(f)(X)
        show([(str(w.message), w.category.__name__, w.lineno) for w in caught])""",
    "unused_donation": """
        import warnings
        def f(x): return x.sum()
        with warnings.catch_warnings(record=True, action="always") as caught:
            cached_jit(f, donate_argnums=<<0|()>>)(jnp.ones(3) + 1)
        show([str(w.message)[:30] for w in caught])""",
}
IN_NATIVE_CODE = {
    "lock_state": """
        import threading
        lock = threading.Lock()
        <<pass|lock.acquire()>>
        def f(x): return x * (2 + lock.locked())""",
    "csv_dialect": """
        import contextlib, csv
        csv.register_dialect("CASE", delimiter="<<,|;>>")
        cleanup(contextlib.ExitStack()).callback(csv.unregister_dialect, "CASE")
        def f(x): return x * len(next(csv.reader(["1,2,3;4"], "CASE")))""",
    "field_of_an_exception": """
        ERROR = OSError(2, "missing"); ERROR.filename = "<<a|bb>>"
        def f(x): return x * len(str(ERROR))""",
    "class_through_attrgetter": """
        import operator
        class Model: k = <<2|3>>
        model, class_of = Model(), operator.attrgetter("__class__")
        def f(x): return x * class_of(model).k""",
    "base_of_a_view_out_of_sight": """
        VIEWS = [np.array([1.0, <<2|3>>])[:1]]
        def f(x): return x * next(iter(VIEWS)).base[1]""",
    "strides": """
        A = np.array(np.arange(12.0).reshape(3, 4), order="<<C|F>>")[::2, ::2]
        def f(x): return x * A.ravel("K")[1]""",
}

CHANGES = MEMOS | DYNAMIC | INTROSPECTION | PATCHES | REPLAYED | IN_NATIVE_CODE
CHANGES |= FRAMES | REGISTRIES

UNREAD = {
    "registry_row_that_is_not_used": """
        class A: pass
        class B: pass
        RULES = {A: [2], B: [<<2|3>>]}
        def rule(cls): return RULES[cls][0]
        def f(x): return x * rule(A)""",
    "run_name_beside_an_argument": """
        import argparse, time
        args = argparse.Namespace(k=2, name=f"run-{time.time()}")
        def scale(options): return options.k
        def f(x): return x * args.k * scale(args)""",
    "log_and_generator_beside_an_attribute": """
        import time
        class Trainer:
            started = time.time()
            def __init__(self):
                self.k, self.log, self.batches = 2, cleanup(open(os.devnull, "w")), (i for i in ())
            def scale(self): return self.k
            def f(self, x): return x * self.scale()
        show(cached_jit(Trainer().f)(X))""",
    "seed_in_a_dict": """
        config = {"model": {"depth": 2}, "seed": <<1|2>>, "folder": "<<a|b>>"}
        def depth(c): return c["model"]["depth"]
        def look_up(key): return config[key]
        def f(x): return x * depth(config) * config.get("rate", 1) * len(look_up("model"))""",
    "seed_in_a_static_argument": """
        @dataclasses.dataclass(frozen=True)
        class Config:
            k: int = 2
            seed: int = <<1|2>>
        def f(x, config): return x * config.k
        show(cached_jit(f, static_argnums=1)(X, Config()))""",
    "branch_not_taken": """
        import time
        K, J = 2, <<1|2>>
        def f(x):
            if x.ndim == 7:
                return J * time.time()
            return x * K""",
    "data_beside_its_shape": "data = np.full(9, <<1|2>>)\ndef f(x): return x * len(data) * data.shape[0]",
    "view_of_closed_memory": """
        import mmap
        class Holder: pass
        holder, memory = Holder(), mmap.mmap(-1, 2**20)
        address = np.frombuffer(memory, "u1").ctypes.data
        memory.close()
        interface = {"data": (address, False), "shape": (2**20,), "typestr": "u1", "version": 3}
        holder.view, holder.k = np.asarray(types.SimpleNamespace(__array_interface__=interface)), 2
        def f(x): return x * (lambda h: h.k)(holder)""",
    "annotation_for_the_type_checker": """
        import typing
        if typing.TYPE_CHECKING: from nowhere import Thing
        exec(f"def g(x: {'Thing' if sys.version_info >= (3, 14) else 'int'}): return x")
        def f(x): return g(x)""",
    "callback_of_the_collector": """
        phases = []
        gc.callbacks.append(note := lambda phase, _: phases.append(phase))
        probe.cleanup.callback(gc.callbacks.remove, note)
        def f(x): return x * len([[] for _ in range(300_000)])""",
    "import_in_one_run": "<<pass|import jax.extend>>\ndef f(x): return x * 2",
    "import_that_fails_midway": """
        import CASE_log
        def f(x):
            try: import CASE_gpu
            except ImportError: return x
        show((cached_jit(f)(X), CASE_log.tries))
        --- CASE_log.py
        tries = []
        --- CASE_gpu.py
        import CASE_log
        CASE_log.tries.append(1)
        raise ImportError""",
}

# Some runs skip and some do not, and all must equal plain JAX.
EQUAL = {
    "shared_traces_warning_after_a_skip": """
        import warnings
        caught = cleanup(warnings.catch_warnings(record=True, action="always"))
        @jax.jit
        def helper(x):
            warnings.warn("mind the gap")
            return x * <<2|3>>
        cached_jit(lambda x: helper(x))(X), jax.vmap(helper)(X[None]), helper(X[:2])
        show([str(each.message) for each in caught])""",
    "annotation_made_by_a_call": """
        def width(): return <<2|3>>
        class Model:
            w: width()
        Model.__annotations__
        def f(x): return x * Model.__annotations__["w"]""",
    "remat_policy_used_by_an_earlier_grad": """
        SAVE = <<True|False>>
        def policy(*_, **__): return SAVE
        block = jax.checkpoint(jax.jit(lambda x: jnp.sin(jnp.sin(x)).sum()), policy=policy)
        jax.eval_shape(jax.grad(block), X)
        def f(x): return x * len(jax.tree.leaves(jax.vjp(block, x)[1]))""",
    "static_data_that_is_merely_equal": """
        helper = jax.jit(lambda x, k: x * np.copysign(1.0, k[0]), static_argnums=1)
        <<pass|cached_jit(lambda x: helper(x, (-0.0,)) + 1)(X)>>
        def f(x): return helper(x, (0.0,))""",
    "static_object_equal_by_name": """
        class Layer:
            def __init__(self, name, k): self.name, self.k = name, k
            def __eq__(self, other): return self.name == other.name
            def __hash__(self): return 0
        helper = jax.jit(lambda x, layer: x * layer.k, static_argnums=1)
        <<pass|cached_jit(lambda x: helper(x, Layer("a", 3)) + 1)(X)>>
        def f(x): return helper(x, Layer("a", 2))""",
    "first_asker_decides_for_a_later_call": """
        helper = jax.jit(lambda x, k: x * np.copysign(1.0, k[0]), static_argnums=1)
        cached_jit(lambda x: helper(x, (-0.0,)) + 1)(X)
        def f(x): return helper(x, (0.0,)) + <<0|1>>""",
    "trace_made_under_other_numpy_settings": """
        helper = jax.jit(lambda x: x * len(str(np.array([1 / 3]))))
        def first(x):
            with np.printoptions(precision=2): return helper(x) + 1
        <<pass|cached_jit(first)(X)>>
        def f(x): return helper(x)""",
    "override_only_when_checking": """
        K = 2
        helper = jax.jit(lambda x: x * K)
        def first(x):
            global K
            <<pass|K = 3>>
            y = helper(x); K = 2
            return y + 1
        cached_jit(first)(X)
        def f(x): return helper(x)""",
    "exception_of_the_caller": """
        def f(x): return x * (2 if sys.exc_info()[0] else 3)
        try: <<show(cached_jit(f)(X))|1 / 0>>
        except ZeroDivisionError: show(cached_jit(f)(X))""",
    "write_past_the_hook": """
        @dataclasses.dataclass(frozen=True)
        class State:
            ready: bool
            def prepare(self): object.__setattr__(self, "ready", True)
        s = State(<<True|False>>)
        def f(x):
            s.prepare()
            return x
        show((cached_jit(f)(X), s.ready))""",
    "filter_set_again": """
        import warnings
        cleanup(warnings.catch_warnings())
        <<warnings.filterwarnings("ignore", "CASE")|pass>>
        def f(x):
            warnings.filterwarnings("ignore", "CASE")
            return x
        show((cached_jit(f)(X), str(warnings.filters[0][1])))""",
    "memo_filled_by_a_thread": """
        import threading, time
        K = <<2|3>>
        @functools.cache
        def k(): return K
        t = threading.Timer(0.3, k); t.start()
        def f(x):
            get = [k][0]
            time.sleep(0.6)
            return x * get()
        show(cached_jit(f)(X)); t.join()""",
    "trace_made_by_a_thread": """
        import threading, time
        from jaxcache._adapter import jaxprs
        K = <<2|3>>
        helper = jax.jit(lambda x: x * K)
        done, traced, signature = threading.Event(), threading.Event(), jaxprs.signature
        def slow(jaxpr):
            if threading.current_thread() is t: traced.set(); done.wait()
            return signature(jaxpr)
        t = threading.Thread(target=lambda: (jax.eval_shape(lambda x: helper(x), X), traced.set()))
        cached_jit(lambda x: x)(X)
        patch(jaxprs, "signature", slow); t.start(); traced.wait()
        def f(x): return helper(x)
        try: show(cached_jit(f)(X))
        finally: done.set(); t.join()""",
    "entry_is_symlink": """
        os.makedirs("CASE_d", exist_ok=True); Path("CASE_t").touch(); Path("CASE_d/a").unlink(True)
        <<Path("CASE_d/a").touch()|os.symlink("../gone", "CASE_d/a")>>
        def f(x): return x * sum(e.is_file() for e in os.scandir("CASE_d"))""",
    "write_through_super": """
        class State:
            def prepare(self): super().__setattr__("ready", True)
        s = State(); s.ready = <<True|False>>
        def f(x):
            s.prepare()
            return x
        show((cached_jit(f)(X), s.ready))""",
    "root_logging_configures": """
        import logging
        patch(logging.root, "handlers", [<<logging.NullHandler()|>>])
        def f(x):
            logging.debug("a")
            return x
        show((cached_jit(f)(X), [type(h).__name__ for h in logging.root.handlers]))""",
}

DECLINED = {
    "frame_of_the_caller": (
        """
        def f(x):
            frame = sys._getframe()
            while "K" not in frame.f_locals: frame = frame.f_back
            return x * frame.f_locals["K"]
        K = <<2|3>>""",
        "inspects the stack",
    ),
    "line_of_a_frame": (
        """
        <<|pass
        >>
        def f(x): return x * sys._getframe().f_lineno""",
        "inspects the stack (f_lineno)",
    ),
    "line_of_a_frames_code": (
        """
        <<|pass
        >>
        def f(x): return x * sys._getframe().f_code.co_firstlineno""",
        "inspects the stack (f_code)",
    ),
    "frame_read_by_trusted_code": (
        """
        import string
        <<|pass
        >>
        def f(x): return x * int(string.Formatter().format("{0.f_lineno}", sys._getframe()))""",
        "inspects the stack (f_lineno)",
    ),
    "frame_past_a_memo": (
        """
        @functools.cache
        def caller(): return len(sys._getframe(1).f_code.co_name) > 0
        def f(x): return x * caller()""",
        "inspects the stack",
    ),
    "depth_of_the_stack": (
        """
        def f(x):
            depth = 2
            return x * bool(sys._getframe(depth))""",
        "inspects the stack",
    ),
    "memo_filled_during_a_swap": (
        """
        K = 2
        @functools.cache
        def k(): return K
        def f(x):
            global K
            K = 7
            try: return x * k()
            finally: K = 2
        show((cached_jit(f)(X), k()))""",
        "fills a memo while it has changed global K",
    ),
    "global_left_swapped": (
        """
        import CASE_helper as helper
        def f(x):
            helper.K = 7
            return helper.scale(x)
        show((cached_jit(f)(X), helper.K))
        --- CASE_helper.py
        K = 2
        def scale(x): return x * K""",
        "tracing changes",
    ),
    "trace_of_older_state": (
        """
        K = 2
        inner = jax.jit(lambda x: x * K)
        cached_jit(lambda x: inner(x))(X)
        K = 3
        def f(x): return inner(x)""",
        "global K in case_trace_of_older_state.py has changed since",
    ),
    "extension_class": (
        """
        import select
        def f(x): return x * bool(select.poll())""",
        "select.poll",
    ),
    "extension_of_a_library": (
        """
        import zstandard
        def f(x): return x * len(zstandard.ZstdCompressor().compress(b"<<a|aaa>>"))""",
        "zstandard",
    ),
    "clock_as_a_default": (
        """
        import datetime
        def year(clock=datetime.datetime): return clock.now().year
        def f(x): return x * year()""",
        "clock",
    ),
    "thread_name": (
        """
        import threading
        patch(threading.current_thread(), "_name", "<<2|3>>")
        def f(x): return x * int(threading.current_thread().name)""",
        "thread",
    ),
    "generator_in_an_escaped_dict": (
        """
        config = {"k": 2, "stream": (i for i in ())}
        def f(x): return x * len(list(config.values()))""",
        "config['stream'] is a generator",
    ),
    "attribute_set_on_a_function": (
        """
        def f(x):
            f.shape = x.shape
            return x
        show((cached_jit(f)(X), f.shape))""",
        "tracing changes",
    ),
    "attribute_set_on_self": (
        """
        class Model:
            def f(self, x):
                object.__setattr__(self, "shape", x.shape)
                return x
        model = Model()
        show((cached_jit(model.f)(X), model.shape))""",
        "self.shape",
    ),
    "warning_filter": (
        """
        import warnings
        cleanup(warnings.catch_warnings())
        def f(x):
            warnings.filterwarnings("ignore", "CASE")
            return x
        show((cached_jit(f)(X), warnings.filters[0][1].pattern))""",
        "filters",
    ),
    "exit_handler": ("import atexit\ndef f(x):\n    atexit.register(int)\n    return x", "atexit"),
    "memo_filled_by_hand": (
        """
        SEEN = {}
        def f(x): return x * SEEN.setdefault("n", len(SEEN))
        show((cached_jit(f)(X), SEEN))""",
        "changes global SEEN",
    ),
    "rule_inside_an_unwatched_trace": (
        """
        K = <<2|3>>
        g = jax.custom_jvp(lambda x: x.sum())
        g.defjvp(lambda p, t: (g(*p), t[0].sum() * K))
        helper = jax.jit(lambda x: g(x))
        jax.grad(helper)(X)
        def f(x): return jax.grad(helper)(x)""",
        "unwatched",
    ),
    "cached_property_assigned": (
        """
        class Config:
            @functools.cached_property
            def k(self): return 2
        c = Config()
        def f(x):
            c.k = 5
            return x
        show((cached_jit(f)(X), c.k))""",
        "tracing changes c.k",
    ),
    "cached_property_second_instance": (
        """
        class Model:
            @functools.cached_property
            def rng(self): return np.random.default_rng(0)
        model = Model()
        def f(x):
            Model().rng
            return x * model.rng.normal()
        show((cached_jit(f)(X), model.rng.normal()))""",
        "memoizes a Generator",
    ),
    "memoized_object_in_the_result": (
        """
        Tagged = jax.tree_util.register_dataclass(dataclasses.make_dataclass("Tagged", ["v", "tag"]), ["v"], ["tag"])
        @functools.cache
        def tag(): return object()
        def f(x): return Tagged(x * <<2|3>>, tag())
        result = cached_jit(f)(X)
        show((result.v, result.tag is tag()))""",
        "a copy cannot stand for",
    ),
    "warn_once": (
        """
        import warnings
        @functools.cache
        def warn(): warnings.warn("old")
        def f(x):
            warn()
            return x
        with warnings.catch_warnings(record=True, action="always") as caught: cached_jit(f)(X); warn()
        show(len(caught))""",
        "its result is memoized",
    ),
    "numpy_bmat": (
        """
        A = np.full((1, 1), <<2|3>>)
        def f(x): return x * np.asarray(np.bmat("A"))""",
        "caller's variables",
    ),
    "scipy_draw_beside_a_thread": (
        """
        import scipy.stats, threading
        done = threading.Event(); t = threading.Thread(target=done.wait); t.start()
        np.random.seed(<<2|3>>)
        def f(x): return x * scipy.stats.norm.rvs()
        try: show(cached_jit(f)(X))
        finally: done.set(); t.join()""",
        "global random generator",
    ),
    "trace_made_under_an_override": (
        """
        import contextlib
        K = 1
        @contextlib.contextmanager
        def override(k):
            global K
            old, K = K, k
            yield
            K = old
        helper = jax.jit(lambda x: x * K)
        def first(x):
            with override(<<2|3>>): return helper(x)
        cached_jit(first)(X)
        def f(x): return helper(x)""",
        "JAX had traced <lambda> before, unwatched",  # For `first`, which declines.
    ),
    "trace_made_under_an_overridden_attribute": (
        """
        class Config: pass
        config = Config(); config.k = 1
        helper = jax.jit(lambda x: x * config.k)
        def first(x):
            config.k = <<2|3>>
            try: return helper(x)
            finally: config.k = 1
        cached_jit(first)(X)
        def f(x): return helper(x)""",
        "has changed since",
    ),
    "trace_used_under_an_override": (
        """
        class Mode: pass
        mode = Mode(); mode.k = 1
        helper = jax.jit(lambda x: x * mode.k)
        <<cached_jit(lambda x: helper(x) + 1)(X)|pass>>
        def f(x):
            mode.k = 2; y = helper(x); mode.k = 1
            return y""",
        "has changed since",
    ),
    "memo_filled_under_an_override": (
        """
        stack = [1]
        @functools.cache
        def k(): return stack[-1]
        def first(x):
            stack.append(<<2|3>>); k(); stack.pop()
            return x
        cached_jit(first)(X)
        def f(x): return x * k()""",
        "has changed since",
    ),
    "memo_cleared_after_a_trace_used_it": (
        """
        K = <<2|3>>
        @functools.cache
        def k(): return K
        helper = jax.jit(lambda x: x * k())
        k(); cached_jit(lambda x: helper(x) + 1)(X); k.cache_clear()
        def f(x): return helper(x)""",
        "has changed since",
    ),
    "cached_property_reassigned_after_a_trace": (
        """
        class Config:
            @functools.cached_property
            def k(self): return 1
        c = Config(); c.k = <<2|3>>
        helper = jax.jit(lambda x: x * c.k)
        cached_jit(lambda x: helper(x) + 1)(X); c.k = 5
        def f(x): return helper(x)""",
        "has changed since",
    ),
    "lock_as_once": (
        """
        import threading
        lock = threading.Lock()
        def f(x): return x * (2 + lock.acquire(False))
        show((cached_jit(f)(X), lock.locked()))""",
        "tracing changes global lock",
    ),
    "finalizer": (
        """
        import weakref
        class M: pass
        m, gone = M(), weakref.finalize(sys, int)
        def f(x):
            weakref.finalize(m, os.path.join, "a")
            return x
        n = len(weakref.finalize._registry); cached_jit(f)(X); show(len(weakref.finalize._registry) - n)""",
        "finalize",
    ),
    "whole_then_item": (
        """
        CFG = {"k": <<2|3>>}
        helper = jax.jit(lambda x: x * CFG["k"])
        def first(x):
            n = len(dict(CFG))
            return helper(x) + n
        cached_jit(first)(X); CFG["k"] = 5
        def f(x): return helper(x)""",
        "has changed since",
    ),
    "item_then_whole": (
        """
        cfg = types.SimpleNamespace(k=<<2|3>>)
        helper = jax.jit(lambda x: x * cfg.k)
        cached_jit(lambda x: helper(x) + 1)(X); cfg.k = 5
        def f(x):
            n = len(vars(cfg))
            return helper(x) + n""",
        "has changed since",
    ),
    "inherited_function_redefined": (
        """
        def g(x): return x * <<2|3>>
        helper = jax.jit(lambda x: g(x))
        cached_jit(lambda x: helper(x) + 1)(X); del g
        def g(x): return x * 5
        def f(x): return helper(x)""",
        "has changed since",
    ),
    "inherited_module_replaced": (
        """
        sys.modules["CASE_m"] = m = types.ModuleType("CASE_m"); m.K = <<2|3>>
        @jax.jit
        def helper(x):
            import CASE_m
            return x * CASE_m.K
        cached_jit(lambda x: helper(x) + 1)(X)
        sys.modules["CASE_m"] = m = types.ModuleType("CASE_m"); m.K = 5
        def f(x): return helper(x)""",
        "has changed since",
    ),
    "inherited_jax_option_in_a_memo": (
        """
        @functools.cache
        def bits(): return jnp.finfo(jax.dtypes.canonicalize_dtype(float)).bits
        with jax.enable_x64(<<True|False>>): cached_jit(lambda x: x + bits())(X)
        def f(x): return x * bits()""",
        "an option of JAX's",
    ),
    "memo_filled_under_a_context_in_the_trace": (
        """
        @functools.cache
        def bits(): return jnp.finfo(jax.dtypes.canonicalize_dtype(float)).bits
        def first(x):
            with jax.enable_x64(<<True|False>>): return x + np.float32(bits())
        cached_jit(first)(X)
        def f(x): return x * bits()""",
        "an option of JAX's",
    ),
    "eval_in_a_file_loaded_by_path": (
        """
        import runpy
        g = runpy.run_path("CASE_cfg.txt")["g"]
        def f(x): return x * g()
        --- CASE_cfg.txt
        K = <<2|3>>
        def g(): return eval("K")""",
        "holds eval",
    ),
    "import_under_a_variable": (
        """
        import CASE_cfg
        def f(x):
            CASE_cfg.K = <<2|3>>
            import CASE_late
            CASE_cfg.K = 1
            return x * CASE_late.K
        --- CASE_cfg.py
        K = 1
        --- CASE_late.py
        from CASE_cfg import K""",
        "changed a global",
    ),
    "cached_property_subclass": (
        """
        class lazy(functools.cached_property): pass
        class C:
            @lazy
            def rng(self): return np.random.default_rng(0)
        c = C()
        def f(x): return x * c.rng.normal()
        show((cached_jit(f)(X), c.rng.normal()))""",
        "tracing memoizes",
    ),
    "memo_of_a_class": (
        """
        class Counter:
            n = 0
            def bump(self): self.n += 1; return self.n
        get = functools.cache(Counter)
        def f(x): return x * get().bump()
        show((cached_jit(f)(X), get().n))""",
        "tracing memoizes",
    ),
    "memo_of_a_class_with_init": (
        """
        @functools.cache
        class Counter:
            def __init__(self): self.n = 0
            def bump(self): self.n += 1; return self.n
        def f(x): return x * Counter().bump()
        show((cached_jit(f)(X), Counter().n))""",
        "tracing memoizes",
    ),
    "memo_of_a_partial": (
        """
        rng = functools.cache(functools.partial(np.random.default_rng, 0))
        def f(x): return x * rng().normal()
        show((cached_jit(f)(X), rng().normal()))""",
        "tracing memoizes",
    ),
    "memo_of_a_bound_method": (
        """
        class C:
            def __init__(self): self.rng = functools.cache(self._rng)
            def _rng(self): return np.random.default_rng(0)
        c = C()
        def f(x): return x * c.rng().normal()
        show((cached_jit(f)(X), c.rng().normal()))""",
        "tracing memoizes",
    ),
    "memo_returns_an_iterator": (
        """
        @functools.cache
        def ids(): return (i for i in range(1, 9))
        def f(x): return x * next(ids())
        show((cached_jit(f)(X), next(ids())))""",
        "tracing memoizes",
    ),
    "logger_switched_off": (
        """
        import logging
        logging.getLogger("CASE")
        def f(x):
            logging.getLogger("CASE").disabled = True
            return x
        show((cached_jit(f)(X), logging.getLogger("CASE").disabled))""",
        "tracing changes case_logger_switched_off.disabled",
    ),
    "numpy_setting": (
        """
        cleanup(np.errstate())
        def f(x):
            np.seterr(over="ignore")
            return x
        show((cached_jit(f)(X), np.geterr()))""",
        "error handling",
    ),
    "clock_as_a_factory": (
        """
        import datetime
        now = datetime.datetime.now; make = functools.partial(now)
        def f(x): return x * make().year""",
        "clock",
    ),
    "code_reloaded_after": (
        """
        def g(x): return x * <<2|3>>
        helper = jax.jit(lambda x: g(x))
        cached_jit(lambda x: helper(x) + 1)(X); g.__code__ = (lambda x: x * 5).__code__
        def f(x): return helper(x)""",
        "has changed since",
    ),
    "context_variable_override": (
        """
        import contextvars
        v = contextvars.ContextVar("v", default=1)
        helper = jax.jit(lambda x: x * v.get())
        def first(x):
            t = v.set(<<2|3>>); y = helper(x); v.reset(t)
            return y
        cached_jit(first)(X)
        def f(x): return helper(x)""",
        "has changed since",
    ),
}
