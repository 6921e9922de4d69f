import re
from pathlib import Path

from .commands import every_command


def test_the_reference_names_every_command_and_option():
    page = (Path(__file__).parents[2] / "docs" / "cli.md").read_text()
    sections = {part.partition("\n")[0]: part for part in page.split("\n## ")}
    for path, command in every_command().items():
        name = path.split()[0]
        (section,) = (text for title, text in sections.items() if f"`{name}`" in title)
        if "](#filters)" in section:
            section += sections["Filters"]
        named = {"--json", *re.findall(r"--[a-z-]+", section)}
        assert path in section
        options = {option for parameter in command.params for option in parameter.opts}
        assert {option for option in options if option.startswith("--")} <= named, path
