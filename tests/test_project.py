"""Test that the reference documentation is complete, and that its links resolve."""

import argparse
import re
from pathlib import Path

from randla_ssl.cli.parser import create_parser
from randla_ssl.config.reference import format_settings_table

PROJECT_ROOT = Path(__file__).parents[1]
DOCS_DIRECTORY = PROJECT_ROOT / "docs"


def test_config_reference_contains_generated_settings_table():
    assert format_settings_table() in (DOCS_DIRECTORY / "config.md").read_text()


def test_command_reference_lists_every_command_and_flag():
    reference_text = (DOCS_DIRECTORY / "commands.md").read_text()
    (subparsers,) = (action for action in create_parser()._actions if isinstance(action, argparse._SubParsersAction))
    expected_terms = set()
    for command_name, command_parser in subparsers.choices.items():
        expected_terms.add(f"randla-ssl {command_name}")
        expected_terms.update(re.findall(r"(?<=[ \[])--[a-z-]+", command_parser.format_usage()))
    missing_terms = [term for term in sorted(expected_terms) if not re.search(rf"{term}(?![\w-])", reference_text)]
    assert missing_terms == []


def test_relative_links_resolve():
    broken_links = []
    for page_path in [PROJECT_ROOT / "README.md", *DOCS_DIRECTORY.rglob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page_path.read_text()):
            if not (page_path.parent / target).exists():
                broken_links.append(f"{page_path.name}: {target}")
    assert broken_links == []
