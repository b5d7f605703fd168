import difflib


def patch(name, before, old, new):
    """A patch, as `diff -u` writes it, that replaces text in a file whose content is `before`."""
    assert old in before
    lines = (text.splitlines(keepends=True) for text in (before, before.replace(old, new)))
    return "".join(difflib.unified_diff(*lines, f"a/{name}", f"b/{name}"))
