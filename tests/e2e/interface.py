"""Lists what a script can rely on in a sealrun binary, as sets of lines.

Each line states one fact, so that an addition to the interface only adds lines.
"""

import re


def help_entries(text, heading):
    """The entries under a heading of `--help`, each with its further lines."""
    sections = re.findall(rf"(?m)^{heading}:\n((?:(?: .*)?\n)*)", text)
    return re.findall(r"(?m)^ {2,6}(\S.*\n(?:(?: {7}.*)?\n)*)", "".join(sections))


def choices(entry):
    """clap lists them on one line, or one to a line if they have descriptions."""
    if inline := re.search(r"\[possible\s+values:([^]]*)]", entry):
        return inline[1].replace(",", " ").split()
    return re.findall(r"(?m)^ +- ([^\s:]+)", entry.partition("Possible values:")[2])


def command_lines(project, words=()):
    text = project.sealrun(*words, "--help").exits(0).stdout
    command = " ".join(["sealrun", *words])
    yield command
    for number, entry in enumerate(help_entries(text, "Arguments"), 1):
        argument, form = f"{command} ARGUMENT-{number}", entry.split()[0]
        yield argument
        if form.startswith("["):
            yield f"{argument} may be left out"
        if form.endswith("..."):
            yield f"{argument} takes several values"
        yield from (f"{argument} = {choice}" for choice in choices(entry))
    # Flags may stand under any heading.
    for entry in help_entries(text, r"\w[\w ]*"):
        if flags := re.match(r"(-[\w-]+(?:, -[\w-]+)*)(?:\.\.\.)?( ?[<[]\S+)?", entry):
            value = (flags[2] or "").strip()
            for flag in flags[1].split(", "):
                if not value.startswith("<"):
                    yield f"{command} {flag}"
                if value:
                    yield f"{command} {flag} VALUE"
                if value.endswith("..."):
                    yield f"{command} {flag} takes several values"
                yield from (f"{command} {flag} = {choice}" for choice in choices(entry))
    for name in (entry.split()[0] for entry in help_entries(text, "Commands")):
        if name == "help":
            yield f"{command} help"
        else:
            yield from command_lines(project, (*words, name))


def schema_lines(root, node, path="", followed=()):
    """Each path with its types and values. `[]` is any item of a list, and `*` any key."""
    if path:
        yield path
    if isinstance(node, bool):
        return
    # A profile refers to the whole schema again, so no reference is followed within itself.
    if (reference := node.get("$ref")) and reference not in followed:
        target = root
        for key in reference.split("/")[1:]:
            target = target[key]
        yield from schema_lines(root, target, path, (*followed, reference))
    types = node.get("type", [])
    types = [types] if isinstance(types, str) else types
    yield from (f"{path}: {name}" for name in types if path and name != "null")
    values = [node["const"]] if "const" in node else node.get("enum", [])
    yield from (f"{path} = {value}" for value in values if value is not None)
    inner = [(path, it) for key in ["anyOf", "oneOf", "allOf"] for it in node.get(key, [])]
    inner += [(f"{path}.{key}", it) for key, it in node.get("properties", {}).items()]
    inner += [(f"{path}[{n}]", it) for n, it in enumerate(node.get("prefixItems", []))]
    if "items" in node:
        inner.append((f"{path}[]", node["items"]))
    maps = [node.get("additionalProperties", False), *node.get("patternProperties", {}).values()]
    inner += [(f"{path}.*", it) for it in maps if it is not False]
    for inner_path, it in inner:
        yield from schema_lines(root, it, inner_path.removeprefix("."), followed)


def field_lines(value, path=""):
    """The path of each field in a JSON value."""
    if isinstance(value, dict):
        for key, inner in value.items():
            inner_path = f"{path}.{key}".removeprefix(".")
            yield inner_path
            yield from field_lines(inner, inner_path)
    elif isinstance(value, list):
        for inner in value:
            yield from field_lines(inner, f"{path}[]")


def commands(project):
    return set(command_lines(project))


def schema(project, subject):
    root = project.sealrun("schema", subject).exits(0).json
    return set(schema_lines(root, root))


def config(project):
    return schema(project, "config")


def record(project):
    return schema(project, "record")


def doctor(project):
    """`doctor --json` has no schema, so it is asked about a project that fills all its lists."""
    states = ["present", "in-store", "differs", "missing"]
    settings = """
        env.secrets = ["API_KEY"]
        profile.stub-gpu.stub.devices = [{ name = "A100", memory = "40GiB", mig = ["1g.5gb"] }]
    """
    project.commit({".gitignore": "\n".join(f"/{it}" for it in states), "sealrun.toml": settings})
    for state in states:
        other_store = {"SEALRUN_STORE": project.world.folder / "other-store"}
        env = other_store if state == "missing" else None
        project.write({state: state}).sealrun("golden", "add", state, env=env).exits(0)
    project.commit().sh("rm in-store missing; echo edited > differs")
    lines = set()
    for profile in ["live", "stub-gpu"]:
        found = project.sealrun("doctor", "--json", "--profile", profile).exits(3).json
        lines.update(field_lines(found))
        lines.update(f"golden[].state = {it['state']}" for it in found["golden"])
        # The shortfalls that block nothing depend on the host.
        blocking = (it for it in found["shortfalls"] if it["blocks"])
        lines.update(f"shortfalls[].subject = {it['subject']}" for it in blocking)
    return lines


PARTS = {"commands": commands, "config": config, "record": record, "doctor": doctor}
