"""Two processes map the files that are named, and both touch the first page of each.

A line "FILE PAGE" then makes the parent add one to a byte of that page.
"""

import mmap
import os
import sys

maps = {}
for path in sys.argv[1:]:
    with open(path, "r+b") as file:
        maps[path] = mmap.mmap(file.fileno(), 0)
told, tell = os.pipe()
child = os.fork()
for shared in maps.values():
    shared[0] = 1
if child == 0:
    os.write(tell, b".")
    os.read(os.pipe()[0], 1)
os.read(told, 1)
print("ready", child, flush=True)
for line in sys.stdin:
    path, page = line.split()
    maps[path][int(page) * mmap.PAGESIZE + 1] += 1
    print("done", flush=True)
