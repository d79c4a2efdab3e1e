use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

use super::*;

const MD5: &str = "c4ca4238a0b923820dcc509a6f75849b";

/// Writes `files` into a new checkout, and gives that to `examine`.
fn with_files<T>(files: &[(&str, &str)], examine: impl FnOnce(&Path) -> T) -> T {
    let folder = tempfile::tempdir().expect("a folder");
    let root = path::resolve(folder.path()).real;
    for (name, text) in files {
        fs::create_dir_all(path::parent(&root.join(name))).expect("folders");
        fs::write(root.join(name), text).expect("a file");
    }
    examine(&root)
}

/// The places of the outputs of the first of `files`, or why it is refused.
fn places(files: &[(&str, &str)]) -> Result<Vec<String>, String> {
    with_files(files, |root| {
        let outputs = DvcReader::new(root).outputs(&root.join(files[0].0));
        let outputs = outputs.map_err(|error| error.message)?;
        Ok(outputs.iter().map(|output| path::name_from(root, &output.location)).collect())
    })
}

fn lock(outputs: &[(&str, &str)]) -> String {
    let stage = |(name, path): &(&str, &str)| {
        format!("  {name}:\n    cmd: x\n    outs:\n    - {{path: '{path}', md5: {MD5}}}\n")
    };
    format!("schema: '2.0'\nstages:\n{}", outputs.iter().map(stage).collect::<String>())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, String>, cause: &str) {
    let message = result.expect_err("a refusal");
    assert!(message.contains(cause), "{message}");
}

/// Each line is a list with `width` aliases of the line before.
fn aliases(lines: usize, width: usize) -> String {
    let line = |n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(width));
    format!("a0: &a0 x\n{}", (1..=lines).map(line).collect::<String>())
}

#[test]
fn yaml_is_limited_in_depth_and_in_what_aliases_add() {
    let read = || {
        for opening in ["- ", "? "] {
            assert!(yaml::parse(&(opening.repeat(100) + "x")).is_ok());
            assert_refused(yaml::parse(&(opening.repeat(101) + "x")), "100 levels deep");
            assert_refused(yaml::parse(&opening.repeat(200_000)), "100 levels deep");
        }
        assert!(yaml::parse(&"[".repeat(200_000)).is_err());
        assert!(yaml::parse(&"{a: ".repeat(200_000)).is_err());
        assert!(yaml::parse(&aliases(99, 1)).is_ok());
        assert_refused(yaml::parse(&aliases(100, 1)), "100 levels deep");
        assert!(yaml::parse(&aliases(5, 9)).is_ok());
        assert_refused(yaml::parse(&aliases(9, 9)), "100 times as large");
        let repeated = |times| format!("- &a {}\n{}", "x".repeat(100_000), "- *a\n".repeat(times));
        assert!(yaml::parse(&repeated(90)).is_ok());
        assert_refused(yaml::parse(&repeated(110)), "100 times as large");
    };
    let thread = std::thread::Builder::new().stack_size(256 << 10).spawn(read);
    thread.expect("a thread").join().expect("no panic");
}

#[test]
fn yaml_that_dvc_refuses_is_refused() {
    for (text, cause) in [
        ("a: 1\na: 2", "the key `a` twice"),
        ("a: 1\n---\na: 2", "a second YAML document"),
        ("a: 1\n\0b: 2", "line 2 has a control character"),
        ("a: &a [*a]", "an alias holds itself"),
        ("<<: 1", "`<<` is not given a table"),
        ("<<: {}\n<<: {}", "`<<` twice"),
    ] {
        assert_refused(yaml::parse(text), cause);
    }
}

#[test]
fn a_tables_own_keys_win_over_merged_ones_and_the_first_of_those_wins() {
    let merged = yaml::parse("{a: 0, <<: [{a: 1, b: 1}, {b: 2, c: 2}], '<<': 3}");
    assert_eq!(merged, yaml::parse("{a: 0, b: 1, c: 2, '<<': 3}"));
}

#[test]
fn values_are_printed_as_python_prints_them() {
    let written =
        "1e-5 1.0e+16 1e15 0.00010 2. -.5 .5e3 1_000 0x1F 0o17 007 -0 -.inf TRUE yes ~ 1:30";
    let printed = "1e-05 1e+16 1000000000000000.0 0.0001 2.0 -0.5 .5e3 1000 31 15 7 0 -inf true yes \
                   None 1:30";
    for (written, printed) in written.split(' ').zip(printed.split(' ')) {
        assert_eq!(yaml::parse(written).expect("YAML").printed().as_deref(), Some(printed));
    }
    for unclear in ["%YAML 1.1\n---\nyes", "%YAML 1.1\n---\n010", "!!float 1"] {
        assert_eq!(yaml::parse(unclear), Ok(DvcValue::Unclear));
    }
}

fn recorded(fields: &str) -> Result<Vec<String>, String> {
    let stage = yaml::parse(&format!("outs: [{{path: data, {fields}}}]"))?;
    Ok(RecordedOutput::all_of(&stage)?.into_iter().map(|output| output.md5).collect())
}

#[test]
fn a_hash_that_looks_like_a_number_is_read_as_it_is_written() {
    for start in ["00", "12", "1e", "0b"] {
        let md5 = format!("{start}{}", "1".repeat(30));
        assert_eq!(recorded(&format!("md5: {md5}")), Ok(vec![md5]));
    }
    for wrong in ["abc", "true", "[]", &MD5.to_uppercase()] {
        assert_refused(recorded(&format!("md5: {wrong}")), "is no MD5");
    }
}

#[test]
fn a_list_of_files_gives_the_folders_hash_only_if_each_has_one() {
    let files = format!("files: [{{relpath: b, md5: {MD5}}}, {{relpath: a, md5: {MD5}}}]");
    let whole = hash::of_folder([("a", MD5), ("b", MD5)].into());
    assert_eq!(recorded(&files), Ok(vec![whole]));
    assert_eq!(recorded(&files.replacen("md5", "etag", 1)), Ok(vec![]));
}

#[test]
fn only_the_stages_and_outputs_of_dvc_yaml_count() {
    let lock =
        lock(&[("old", "a"), ("new", "b"), ("less", "c"), ("each@1", "d1"), ("each@2", "d2")]);
    let pipeline = "stages:
      new: {cmd: x, metrics: [{b: {cache: false}}]}
      less: {cmd: x, outs: [other]}
      each: {foreach: [2, 3], do: {cmd: x, outs: ['d${item}']}}
      never_run: {cmd: x, wdir: '${unknown}'}";
    let files = [("dvc.lock", &*lock), ("dvc.yaml", pipeline), (".dvcignore", "dvc.yaml")];
    assert_eq!(places(&files[..2]).expect("outputs"), ["b", "d2"]);
    assert_eq!(places(&files[..1]), Ok(vec![]));
    assert_eq!(places(&files), Ok(vec![]));
}

/// The place of the output `out` of a `stage` that the lock file calls `name`.
fn place_in(name: &str, vars: &str, stage: &str) -> Result<String, String> {
    let pipeline = format!("vars: [{vars}]\nstages:\n  s: {{{stage}}}");
    let pipeline = pipeline.replace("REST", "cmd: x, outs: [out]");
    let found = places(&[
        ("dvc.lock", &lock(&[(name, "out")])),
        ("dvc.yaml", &pipeline),
        ("params.yaml", "a: {b: [p, q]}\nflags: [true]\nitem: hidden"),
        ("more.toml", "rate = 1e-7\nitem = 1"),
        ("more.json", "{\"a\": {\"c\": \"j\"}}"),
        ("more.py", "a = {'d': 1}"),
        ("broken.yaml", "["),
    ]);
    Ok(found?.concat())
}

#[test]
fn templates_and_loops_say_where_an_output_lies() {
    for (name, vars, stage, place) in [
        ("s", "", "REST, wdir: '${a.b[0]}/${ a.b.-1 }'", "p/q/out"),
        ("s", "params.yaml, more.json", "REST, wdir: '${a.c}${a.b.0}'", "jp/out"),
        ("s", "'more.toml:rate'", "REST, wdir: 'r${rate}${item}'", "r1e-07hidden/out"),
        ("s", "{v: w}, more.py", "REST, wdir: '${v}/gone/../${a.b.0}'", "w/p/out"),
        ("s", "broken.yaml", r"REST, wdir: '\${a}'", "${a}/out"),
        ("s", "", "cmd: x, vars: [{v: out}], outs: ['${v}']", "out"),
        ("s@q", "", "foreach: '${a.b}', do: {REST, wdir: '${item}'}", "q/out"),
        ("s@b", "", "foreach: '${a}', do: {REST, wdir: '${key}${item.1}'}", "bq/out"),
        ("s@1", "", "foreach: [x, {d: e}], do: {REST, wdir: '${item.d}'}", "e/out"),
        ("s@true", "", "foreach: [true], do: {REST}", "out"),
        ("s@True", "", "foreach: '${flags}', do: {REST, wdir: 'is-${item}'}", "is-true/out"),
        ("s@q-m0", "", "matrix: {n: '${a.b}', m: [[z]]}, REST, wdir: '${item.m.0}'", "z/out"),
    ] {
        assert_eq!(place_in(name, vars, stage).as_deref(), Ok(place), "{stage}");
    }
}

#[test]
fn a_template_that_is_not_understood_is_never_guessed() {
    for (vars, template, cause) in [
        ("", "${a.c}", "nothing defines `${a.c}`"),
        ("", "x${a}", "`${a}` is not plain text"),
        ("", "${a}", "`wdir` is not text"),
        ("{item: again}", "${item}", "defined twice"),
        ("more.py", "${a.d}", "more.py, which sealrun cannot read"),
        ("broken.yaml", "${item}", "it needs the variables of"),
        ("absent.yaml", "${item}", "there is no such file"),
    ] {
        assert_refused(place_in("s", vars, &format!("REST, wdir: '{template}'")), cause);
    }
    assert_refused(place_in("s@b", "more.py", "foreach: '${a}', do: {REST}"), "more.py");
}

#[test]
fn loops_and_templates_are_limited() {
    let matrix = |axes| {
        let axes: String =
            (0..axes).map(|n| format!("a{n}: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9],")).collect();
        place_in("s@1-2-3", "", &format!("matrix: {{{axes}}}, REST"))
    };
    assert_eq!(matrix(3).as_deref(), Ok("out"));
    assert_refused(matrix(30), "more than 100000 stages");
    let long = format!("{{v: {}}}", "x".repeat(100_000));
    let stage = format!("cmd: x, outs: ['{}']", "${v}".repeat(1000));
    assert_refused(place_in("s", &long, &stage), "more than 64 MiB");
}

#[test]
fn a_large_lock_file_with_shared_parameters_is_within_the_limits() {
    let names = Vec::from_iter((0..5000).map(|n| n.to_string()));
    let list = names[..1000].join(", ");
    let mut lock = format!("schema: '2.0'\ndatasets: &shared [{list}]\nstages:\n");
    for name in &names {
        let rest = format!("params: *shared, outs: [{{path: out{name}, md5: {MD5}}}]");
        writeln!(lock, "  s@{name}: {{cmd: x, {rest}}}").expect("written");
    }
    let pipeline = "stages: {s: {foreach: '${all}', do: {cmd: x, outs: ['out${item}']}}}";
    let params = format!("all: [{}]", names.join(", "));
    let files = [("dvc.lock", &*lock), ("dvc.yaml", pipeline), ("params.yaml", &params)];
    assert_eq!(places(&files).expect("outputs").len(), 5000);
}

#[test]
fn patterns_mean_what_they_mean_to_dvc() {
    // The patterns at the root and in `d`, a file, and whether it is ignored.
    for (outer, inner, file, is_ignored) in [
        ("tmp/", "", "d/tmp/a", true),
        ("tmp/", "", "d/tmp", false),
        ("/a", "", "d/a", false),
        ("", "/a", "d/a", true),
        ("", "e/a", "d/f/e/a", false),
        ("", "**/e/a", "d/f/e/a", true),
        ("*.csv", "!a.csv", "d/a.csv", false),
        ("e\n!a", "", "d/e/a", true),
        ("*.csv\n!e", "", "d/e/a.csv", false),
        ("d/e/**\n!a", "", "d/e/a", true),
        ("d/e/*\n!a", "", "d/e/a", false),
        ("*/", "", "d/a", false),
        ("x\r  a \r\n", "", "d/a", true),
        ("\u{feff}a", "", "d/a", false),
        (".dvcignore", "a", "d/a", false),
        ("?", "", "é", true),
        ("{a,b}\n[a\n#a", "", "a", false),
        ("[!b-z][]x]\\*", "", "a]*", true),
        ("", "", "d/.git", true),
        ("", "", "d/.hg", false),
        ("", "", "d/.hg/a", true),
        ("!.git", "", "d/.git/a", false),
    ] {
        let found = with_files(&[(".dvcignore", outer), ("d/.dvcignore", inner)], |root| {
            DvcReader::new(root).is_ignored(&root.join(file), root).expect("patterns")
        });
        assert_eq!(found, is_ignored, "{outer:?} {inner:?} {file}");
    }
    for broken in ["!", "a\\ ", "[z-a]"] {
        assert_refused(places(&[("a.dvc", "outs: []"), (".dvcignore", broken)]), "is not valid");
    }
}

#[test]
fn a_project_has_only_its_own_patterns_unless_it_is_a_broken_fixture() {
    let out = format!("outs: [{{path: a, md5: {MD5}}}]");
    let with = |text| [("p/a.dvc", text), (".dvcignore", "p/"), ("p/.dvc/config", "")];
    assert_eq!(places(&with(&out)[..2]), Ok(vec![]));
    assert_eq!(places(&with(&out)).expect("outputs"), ["p/a"]);
    assert_eq!(places(&with("[")), Ok(vec![]));
}

#[test]
fn what_dvc_cannot_hash_is_named_unless_it_is_ignored() {
    type Make = fn(&Path) -> std::io::Result<()>;
    let cases: [(Make, &str); 4] = [
        (|it| std::os::unix::fs::symlink("nowhere", it.join("x")), "leads to nothing"),
        (|it| std::os::unix::fs::symlink("/dev/null", it.join("x")), "is no file or folder"),
        (|it| fs::write(it.join(".dvcignore"), ""), "where DVC allows none"),
        (|it| fs::write(it.join(std::ffi::OsStr::from_bytes(b"\xff")), ""), "not UTF-8"),
    ];
    let md5 = hash::of_folder([("one", MD5)].into());
    let out = format!("outs: [{{path: data, md5: {md5}}}]");
    for (make, cause) in cases {
        for patterns in ["", "data/?\n.dvcignore"] {
            let files = [("data.dvc", &*out), ("data/one", "1"), (".dvcignore", patterns)];
            let data = with_files(&files, |root| {
                make(&root.join("data")).expect("an entry");
                let outputs = DvcReader::new(root).outputs(&root.join("data.dvc"));
                outputs.expect("outputs")[0].read("data").expect("data").expect("present")
            });
            assert!(data.has_its_hash && data.left_out.len() == 1);
            let is_named = data.obstacle.map(|error| error.message.contains(cause));
            assert_eq!(is_named, if patterns.is_empty() { Some(true) } else { None });
        }
    }
}

#[test]
fn an_output_may_be_a_link_but_not_to_a_folder_around_it_or_to_a_device() {
    let out = format!("outs: [{{path: data, md5: {MD5}}}]");
    for (target, has_its_hash) in [("one", Some(true)), (".", None), ("/dev/null", None)] {
        let data = with_files(&[("data.dvc", &out), ("one", "1")], |root| {
            std::os::unix::fs::symlink(target, root.join("data")).expect("a link");
            DvcReader::new(root).outputs(&root.join("data.dvc")).expect("outputs")[0].read("data")
        });
        let found = data.map(|data| data.map(|it| it.has_its_hash)).map_err(|error| error.message);
        match has_its_hash {
            Some(_) => assert_eq!(found, Ok(has_its_hash)),
            None => assert_refused(found, "no folder of its own"),
        }
    }
}
