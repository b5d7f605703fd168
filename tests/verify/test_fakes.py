"""The fake drivers are compiled on this machine, and loaded in images of Debian 12."""

import re

from support.engine import run


def test_they_call_nothing_that_glibc_2_38_sends_to_a_new_symbol(fake_driver, fake_acl):
    wanted = run("nm", "-D", "--undefined-only", fake_driver / "libcuda.so.1", fake_acl / "libascendcl.so").stdout
    assert "getenv" in wanted
    assert not re.findall(r"\w*(?:scanf|(?:str|wcs)to(?:u?ll?|[iu]max))\b", wanted)
