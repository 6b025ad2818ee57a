"""Ways to run a network's forward pass, behind one interface."""

from darknet_py.engines.base import Engine, Settings
from darknet_py.engines.choice import ENGINES, engine_for_job, start_engine

__all__ = ["ENGINES", "Engine", "Settings", "engine_for_job", "start_engine"]
