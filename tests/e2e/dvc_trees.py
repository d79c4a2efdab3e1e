"""Makes folders of data, `.dvcignore` files and changes to both, from a seed."""

import os
import shutil
import stat

FOLDERS = ["a", "a-b", "sub", "tmp", "Tmp", "é", "x y", "v[1]", "#n", "{a,b}", "b.csv"]
SPECIAL_FOLDERS = [".git", ".hg", ".dvc"]
FILES = [*FOLDERS, "a.csv", "a.tmp", "b", "keep", "ü.csv", "😀", "\uff5e", '"q"', "b\\s", "!x", "*"]
FILES += ["line\nfeed", "keep\n", "\t", "\x7f", " a", "-", "]", ".git", ".hg", ".gitignore"]
GLOBS = ["*", "*", "**", "**", "*.csv", "*.tmp", "a*", "?", "?.csv", "[a-c]", "[!a]*", "[^a-s]*"]
GLOBS += ["[]-]", "[a", "[a-]", "\\#n", "\\!x", "\\*", "v\\[1]", "b\\\\s", "a**", "*b*", "[é-ü]*"]
CONTENTS = [
    b"",
    b"1\n",
    b"1\r\n2\r\n",
    b"\0\r\n",
    b"\xff\xff\xff\r\n12345",
    b"\xff\xff\xff\r\n1234",
]
# DVC 2 decides by the first 512 bytes of each megabyte, and misses a CRLF that lies across two.
CONTENTS += [b"a" * 511 + b"\0\r\n", b"a" * 512 + b"\0\r\n"]
LARGE = [b"a" * ((1 << 20) - 1) + b"\r\nb\r\n", b"\0" * (1 << 20) + b"b\r\n"]


class Tree:
    """The output `TOP/mid/data`, with a `.dvcignore` in either folder above it."""

    def __init__(self, top, chance):
        self.top, self.chance = top, chance
        self.data = top / chance.choice(["mid"] * 9 + ["m[i]d", "é d"]) / "data"
        self.data.mkdir(parents=True)
        (top / "outside/inner").mkdir(parents=True)
        (top / "outside/inner/file").write_bytes(chance.choice(CONTENTS))
        for _ in range(chance.randrange(3, 30)):
            self.add()
        for _ in range(chance.randrange(7)):
            self.add_pattern()

    def entries(self):
        walk = os.walk(self.data)
        return sorted(self.data / at / name for at, dirs, files in walk for name in dirs + files)

    def add(self):
        chance, entries = self.chance, self.entries()
        folders = [entry for entry in entries if entry.is_dir() and not entry.is_symlink()]
        folder = chance.choice([self.data, *folders])
        kind = chance.choices(["file", "folder", "special", "link", "odd"], [60, 30, 5, 10, 1])[0]
        names = {"folder": FOLDERS, "special": SPECIAL_FOLDERS}.get(kind, FILES)
        place = folder / chance.choice(names)
        if os.path.lexists(place):
            return
        if kind == "file":
            place.write_bytes(chance.choice(LARGE if chance.random() < 0.005 else CONTENTS))
        elif kind == "link":
            outside = [self.top / "outside", self.top / "outside/inner/file", self.top]
            target = chance.choice([*entries, *outside])
            place.symlink_to(chance.choice([target, os.path.relpath(target, folder)]))
        elif kind != "odd":
            place.mkdir()
        elif (odd := chance.randrange(3)) == 0:
            place.symlink_to("nowhere")
        elif odd == 1:
            # DVC would wait for ever at a FIFO, and fails at once at a socket.
            # One in place of a `.gitignore` would stop it for the whole project.
            if place.name != ".gitignore":
                os.mknod(place, stat.S_IFSOCK | 0o644)
        else:
            (folder / ".dvcignore").write_text(chance.choice(["a\n", ".dvcignore\na*\n", "**\n"]))

    def add_pattern(self):
        """Most patterns are made from a path that is there, so that they match something."""
        chance = self.chance
        folder = chance.choice([self.top, self.data.parent])
        parts = chance.choice(self.entries() or [self.data / "a"]).relative_to(folder).parts
        is_whole = chance.random() < 0.4
        parts = parts if is_whole else parts[-chance.choice([1, 1, 1, 2]) :]
        parts = [chance.choice(GLOBS) if chance.random() < 0.3 else part for part in parts]
        start = chance.choice(["", "", "/" if is_whole else "**/"])
        line = start + "/".join(parts) + chance.choice(["", "", "", "/", "/", "/*", "/**"])
        # A bare `!` would stop DVC for the whole project.
        line = line.replace("\n", "?").replace("\t", "?")
        line = chance.choice(["", "", "", "", "!", "!", " ", "#"]) + line
        file = folder / ".dvcignore"
        mark = "\ufeff" if not file.exists() and chance.random() < 0.1 else ""
        with file.open("a", newline="") as patterns:
            patterns.write(mark + line + chance.choice(["\n", "\n", "\r\n", "\r", "  \n\n"]))

    def change(self):
        chance = self.chance
        entry = chance.choice(self.entries() or [None])
        kind = chance.choice(["add", "pattern", "remove", "rename", "write", "write", "crlf"])
        if kind == "add" or entry is None:
            self.add()
        elif kind == "pattern":
            self.add_pattern()
        elif kind == "rename":
            entry.rename(entry.with_name(entry.name + "2"))
        elif entry.is_file() and kind == "write":
            entry.write_bytes(entry.read_bytes() + b"more")
        elif entry.is_file() and kind == "crlf":
            entry.write_bytes(entry.read_bytes().replace(b"\r\n", b"\n"))
        elif entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
