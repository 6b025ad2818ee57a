"""The examples in the manual run, and its tables are complete."""

import configparser
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from darknet_py import zoo
from darknet_py.sections.activations import ACTIVATIONS
from darknet_py.sections.registry import KINDS
from darknet_py.zoo import DEMO_PICTURE
from tests.support import ROOT, cli, not_on_windows
from tests.wheel import needed_for_detection

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@not_on_windows("needs a POSIX shell")
def test_the_commands_of_the_porting_guide():
    Path("photos").mkdir()
    shutil.copy(zoo.DEMO_PICTURE, "photos")
    script = "".join(blocks(ROOT / "docs" / "porting.md", "sh"))
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-e"], input=script, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(re.findall("largest difference|it keeps", done.stdout)) == script.count(" export ") + 1
    assert Path("back/model.weights").read_bytes() == (ROOT / "weights" / "shapes.weights").read_bytes()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(page):
    shutil.copy(zoo.DEMO_PICTURE, "img.jpg")
    shutil.copy(ROOT / "cfg" / "shapes.cfg", "model.cfg")
    shutil.copy(ROOT / "weights" / "shapes.weights", "model.weights")
    script = "".join(blocks(page, "python")).replace('"yolov4-tiny"', '"shapes"')  # Nothing is downloaded.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_section_and_activation_is_listed():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "cfg.md").read_text(encoding="utf-8").lower()))
    assert KINDS.keys() | ACTIVATIONS.keys() <= words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_printed_output_is_what_the_commands_print(capsys):
    for page, command in ((ROOT / "README.md", ["demo"]), (ROOT / "docs" / "detecting.md", ["info", "shapes"])):
        printed = cli(capsys, *command)[1].replace(f"{DEMO_PICTURE.parents[1]}{os.sep}", "").replace(os.sep, "/")
        assert set(blocks(page, "text")[0].splitlines()) <= set(printed.splitlines())


def test_the_packages_for_detection_alone_are_all_but_torch():
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    required = re.findall(r"^[\w-]+", settings["options"]["install_requires"], re.MULTILINE)
    assert sorted([*needed_for_detection(), "torch"]) == sorted(required)
