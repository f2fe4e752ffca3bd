"""Low-latency inference that computes a prefix once, then continues from it."""

from ratoon import _native
from ratoon._attention import AttentionBackend, AttentionSpec, SiteSpec, make_attention_backend
from ratoon._chat import DecodeChunk, Generation, LanguageModel, Session
from ratoon._decide import Answer, Decision, DecisionEngine, Outcome, Workflow
from ratoon._errors import CapacityError, DeviceError, Error, InputError
from ratoon._native import Boundary
from ratoon._policy import Policy
from ratoon._questions import Choice, Noul, Question, Score

__version__: str = _native.version
__all__ = [
    "Answer",
    "AttentionBackend",
    "AttentionSpec",
    "Boundary",
    "CapacityError",
    "Choice",
    "Decision",
    "DecisionEngine",
    "DecodeChunk",
    "DeviceError",
    "Error",
    "Generation",
    "InputError",
    "LanguageModel",
    "Noul",
    "Outcome",
    "Policy",
    "Question",
    "Score",
    "Session",
    "SiteSpec",
    "Workflow",
    "make_attention_backend",
]

# Tracebacks and pickles then use the public names.
for _name in set(__all__) - {"Question"}:
    globals()[_name].__module__ = __name__
