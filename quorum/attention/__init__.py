"""What to check next."""

from quorum.attention.plan import Plan, Reason, attend
from quorum.attention.policies import POLICIES, Scheduler
from quorum.attention.rates import Belief
from quorum.attention.viewpoints import Viewpoint

__all__ = ["POLICIES", "Belief", "Plan", "Reason", "Scheduler", "Viewpoint", "attend"]
