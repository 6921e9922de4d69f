from flask_jerb.cli import jerb


def every_command(group=jerb, prefix=""):
    """Map each path, such as "schedules fire", to its command."""
    found = {}
    for name in group.list_commands(None):
        command = found[prefix + name] = group.commands[name]
        if hasattr(command, "commands"):
            found |= every_command(command, f"{prefix}{name} ")
    return found
