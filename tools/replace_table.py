"""Usage: replace_table.py PAGE TABLE. Puts TABLE between the `measured` marks of a docs page."""

import sys
from pathlib import Path

MARK = "<!-- measured -->\n"

page, table = map(Path, sys.argv[1:])
before, _, after = page.read_text().split(MARK)
page.write_text(MARK.join([before, table.read_text(), after]))
print(table.read_text())
