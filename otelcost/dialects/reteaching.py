"""Bring stored observations in line with what the config says about their emitters today."""

from hashlib import blake2b

import msgspec
from msgspec.structs import replace

from otelcost.core import traits
from otelcost.core.observations import Claim, Observation, Traces
from otelcost.core.teaching import Teaching, Teachings, teaching_for
from otelcost.core.usage import NO_COUNTS
from otelcost.dialects.observer import Observer


def fingerprint(teachings: Teachings) -> str:
    """Of what changes an observation. The rest is applied when a call is priced."""
    plain = [each._replace(caching=True, omits_zeros=False, streams=True) for each in sorted(teachings, key=str)]
    if all(each == Teaching(each.scope) for each in plain):
        return ""
    return blake2b(msgspec.json.encode(plain), digest_size=8).hexdigest()


def retaught(traces: Traces, observer: Observer) -> Traces:
    for observations in traces.values():
        for seen in observations:
            if seen.residue:
                seen.claim = observer.read_again(seen)
            if seen.claim:
                seen.claim = _amended(seen, seen.claim, teaching_for(seen.claim.scope, observer.teachings))
    return traces


def _amended(seen: Observation, claim: Claim, taught: Teaching) -> Claim | None:
    found, usage = claim.traits, claim.usage
    is_only_a_sign = found & traits.UNSURE and usage == NO_COUNTS and not seen.residue and not found & traits.ANY_COST
    if not taught.model_calls and (is_only_a_sign or found & traits.METRIC):
        return None
    if found & traits.CONVENTION_UNKNOWN and taught.input_includes_cache is not None:
        found &= ~(traits.CONVENTION_UNKNOWN | traits.CACHE_UNPLACED)
        if not taught.input_includes_cache:
            usage = replace(usage, input=usage.input + usage.cache_read + usage.cache_write)
    if found & traits.COST_UNPROVEN and taught.costs_are_charges is False:
        found = found & ~(traits.COST_UNPROVEN | traits.COST_BILLED) | traits.COST_ESTIMATED
    return replace(claim, traits=found, usage=usage)
