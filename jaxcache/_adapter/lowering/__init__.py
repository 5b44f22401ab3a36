"""What lowering reads, and a way to put lowering off. The numbers are the jaxpr key's rules.

hooks       where JAX's lowering reaches us
job         one request to lower
deferred    a module that is lowered only if someone asks for it
rules       the lowering rules in force, and which of them are JAX's own (3)
walk        the digest of a jaxpr (2), and the equations that it cannot vouch for (3)
tokens      plain data that stands for one value, by its type and bytes (2)
own_code    which code is JAX's own, and whether it is as it was installed (3)
options     JAX's options and context managers (2)
probe       lowers just the equations that need it, which also binds this trace's callbacks (3)
trial       what a real lowering ran, and whether it warned (3, 4)
constants   a jaxpr with other values for its constants
"""
