"""The guards with no JAX around them, which is quick."""

from jaxcache._guards.digest.describer import Describer
from jaxcache._guards.model import checker
from jaxcache._guards.record import recording


class NoJax:
    value_types = tracing_code = ()

    def __init__(self):
        self.impure_members = {}

    def contents(self, value, array_digest=None):
        return None

    objection = parts_of_key = contents

    def pytree_rules(self, cls):
        return ()

    def is_pytree(self, cls):
        return False

    is_bystander = acts_for_the_caller = is_pytree

    def numerics(self):
        return ()

    def options(self):
        return {}


def record(body, roots):
    """The result, and what would be stored. That is the objections, if there are any."""
    result, recorded = recording.record(body, roots, NoJax())
    stored = (checker.StoredGuards.of(recorded.found), recorded.found.digest())
    return result, [each.text for each in recorded.objections] or stored


def holds(stored, roots):
    assert type(stored) is tuple, stored
    check = checker.check(stored[0], roots, Describer(NoJax()))
    return check.misfit is None and check.found.digest() == stored[1]
