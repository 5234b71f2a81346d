"""Runs luacheck on the library as Redis gets it, since the files share their local names."""

import re
import subprocess
import sys

from flowq.store.library import library

LUACHECK = (
    "luacheck - --std lua51 --read-globals redis cmsgpack cjson --max-line-length 110"
    " --formatter plain --codes"
)

code = library()
# The first line is for Redis alone, and the schema is one long line.
text = re.sub(r"(?m)^local SCHEMA = .*", r"\g<0> -- luacheck: ignore 631", code.function)
text = "\n" + text.partition("\n")[2]
checked = subprocess.run(LUACHECK.split(), input=text, stdout=subprocess.PIPE, text=True)
print(re.sub(r"(?:stdin:|line )(\d+)", lambda m: code.locate(int(m[1])), checked.stdout), end="")
sys.exit(checked.returncode)
