"""The manual is complete, and hangs together."""

import re
from pathlib import Path

import pytest
import yaml

from reconcilers.admission.queues import queue_info
from reconcilers.api.queue import Queue

ROOT = Path(__file__).parents[2]
TOPICS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*ROOT.glob("*.md"), *TOPICS]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))
    return [target for target in targets if "://" not in target]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)$", prose(page))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in TOPICS} <= set(links(ROOT / "README.md"))


def test_the_queues_in_the_manual_are_valid_and_have_no_unknown_field():
    page = (ROOT / "docs" / "teams.md").read_text(encoding="utf-8")
    specs = [yaml.safe_load(each)["spec"] for each in re.findall(r"(?s)```yaml\n(.*?)```", page)]
    assert specs
    for spec in specs:
        queue = Queue.model_validate({"metadata": {"name": "q"}, "spec": spec})
        assert not any(each.model_extra for each in (queue.spec, *queue.spec.quotas))
        queue_info(queue)


def test_the_picture_loads_nothing_and_names_no_folder():
    picture = (ROOT / "docs" / "demo.svg").read_text(encoding="utf-8")
    assert re.findall(r"\w+://[^\"]*", picture) == ["http://www.w3.org/2000/svg"]
    assert not re.search(r"/(home|root|tmp|Users)/", picture)


def test_every_flag_is_documented_with_its_command(quick):
    def flags(text):
        return set(re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", text))

    def offered(*command):
        """The spellings of each flag."""
        options = quick.succeeds(*command, "--help").partition("Options:")[2]
        found = re.findall(r"(?m)^  (-[\w-]+(?:, -[\w-]+)*)", options)
        return [flags(each) for each in found if "--help" not in each]

    documented = {}
    for name in "cli.md", "jobs.md":
        introduction, *sections = re.split(r"(?m)^## ", prose(ROOT / "docs" / name))
        documented |= {each.split()[0]: flags(introduction + each) for each in sections}
    for command in "submit", "logs", "dashboard":  # Each has a page of its own.
        documented[command] = flags(introduction + prose(ROOT / "docs" / f"{command}.md"))
    commands = re.findall(r"(?m)^  (\w+)", quick.succeeds("--help").partition("Commands:")[2])
    wanted = [(command, each) for command in commands for each in offered(command)]
    assert ("status", {"-A", "--all-namespaces"}) in wanted
    wanted += [("run", each) for each in offered()]  # those of `moorage` itself head that page
    assert [(command, each) for command, each in wanted if not each & documented[command]] == []
