"""Make untrusted text safe to print."""


def escape_control_characters(text: object) -> str:
    """Escape non-printable characters, so that a file name cannot inject terminal sequences."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))
