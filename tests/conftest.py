import sys
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

sys.modules["openvino_telemetry"] = None  # Importing OpenVINO would report its use.

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DARKNET_PY_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def usual_engine(request, monkeypatch):
    """The tests' models and jobs are so small that `auto` would leave them all to ONNX Runtime."""
    if not request.node.get_closest_marker("real_choice"):
        monkeypatch.setattr("darknet_py.engines.cpu.planner._FEWEST_PRODUCTS", 0)
        monkeypatch.setattr("darknet_py.engines.choice._FEW_PICTURES", 0)


@pytest.fixture(autouse=True)
def no_real_downloads(monkeypatch):
    from darknet_py import zoo

    for official in zoo.catalogue().values():
        monkeypatch.setitem(vars(official), "urls", [])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except ImportError as error:
        if sys.platform == "win32" and "DLL load failed while importing _safetensors_rust" in str(error):
            pytest.skip("the library of safetensors does not load under Wine")
        raise


def pytest_terminal_summary(terminalreporter):
    counts = Counter(pair for report in terminalreporter.stats.get("passed", ()) for pair in report.user_properties)
    for suffix in sorted({suffix for suffix, _ in counts}):
        matches, refused = counts[suffix, "matches"], counts[suffix, "refused"]
        terminalreporter.write_line(
            f"export to {suffix}: {matches} recorded cases match, {refused} are refused by name"
        )
