use std::time::Duration;

use super::*;

struct Files(PathBuf, Vec<&'static str>);

impl Commit for Files {
    fn has(&self, file: &Path) -> bool {
        self.1.iter().any(|name| self.0.join(name) == file)
    }

    fn files(&self, is_wanted: &dyn Fn(&Path) -> bool) -> Vec<PathBuf> {
        self.1
            .iter()
            .filter(|name| is_wanted(Path::new(name)))
            .map(|name| self.0.join(name))
            .collect()
    }

    fn once_had(&self, _file: &Path) -> common::Result<bool> {
        Ok(false)
    }
}

const COMMITTED: [(&str, &str); 22] = [
    ("setup.py", ""),
    ("README.md", ""),
    ("Makefile", "pkg/made.py: rules.csv\n\tcp $< $@\n"),
    ("rules.csv", ""),
    ("pkg/_fast.c", ""),
    ("pkg/_other.pyx", ""),
    ("pkg/model.py", "new"),
    ("pkg/table.json", ""),
    ("pkg/config.py.in", ""),
    ("src/helper.cpp", ""),
    ("include/common.h", ""),
    ("tests/fixture.c", ""),
    ("plugin/setup.py", ""),
    ("plugin/plugin.c", ""),
    ("proto/api.proto", ""),
    ("proto/unrelated.proto", ""),
    ("locale/de/app.po", ""),
    ("locale/fr/app.po", ""),
    ("tools/gen.py", "write('pkg/words.py', read('vocabulary.txt'))"),
    ("vocabulary.txt", ""),
    ("schema.yaml", ""),
    ("web/main.ts", ""),
];

fn write(file: &Path, text: &str, age: u64) {
    fs::create_dir_all(path::parent(file)).and_then(|()| fs::write(file, text)).expect("a file");
    let time = SystemTime::now() - Duration::from_secs(age);
    fs::File::open(file).and_then(|file| file.set_modified(time)).expect("a time");
}

#[test]
fn a_product_is_stale_after_an_edit_to_just_the_sources_that_can_have_gone_into_it() {
    let generated = "# Generated. Do not edit.\n";
    for (name, text, expected) in [
        (
            "pkg/_fast.cpython-312-x86_64-linux-gnu.so",
            "",
            "pkg/_fast.c src/helper.cpp include/common.h",
        ),
        (
            "pkg/model.cpython-312-x86_64-linux-gnu.so",
            "",
            "pkg/_fast.c pkg/model.py src/helper.cpp include/common.h",
        ),
        ("tests/helper", "\x7fELF", "pkg/_fast.c src/helper.cpp include/common.h tests/fixture.c"),
        ("objects/helper.o", "", "src/helper.cpp include/common.h"),
        ("pkg/api_pb2.py", "", "proto/api.proto"),
        ("pkg/api_pb2_grpc.py", generated, "proto/api.proto"),
        ("pkg/config.py", "", "pkg/config.py.in"),
        ("pkg/_table.py", generated, "pkg/table.json"),
        ("pkg/types.py", "# Generated from schema.yaml; see README.md.\n", "schema.yaml"),
        ("pkg/types.py", "\u{feff}# GENERATED from schema.yaml\r\n", "schema.yaml"),
        ("pkg/words.py", generated, "tools/gen.py vocabulary.txt"),
        ("pkg/made.py", generated, "rules.csv"),
        ("pkg/nameless.py", generated, "proto/api.proto proto/unrelated.proto tools/gen.py"),
        ("locale/de/app.mo", "", "locale/de/app.po"),
        ("dist/main.js", "", "web/main.ts"),
        ("build/lib/pkg/model.py", "old", "pkg/model.py"),
        ("build/lib/pkg/model.py", "new", ""),
        ("pkg/_version.py", "# generated from setup.py", ""),
        ("pkg/table.py", "# Written by hand.", ""),
        ("pkg/model.pkl", "", ""),
    ] {
        let folder = tempfile::tempdir().expect("a folder");
        let root = folder.path();
        let commit = Files(root.to_owned(), COMMITTED.map(|(name, _)| name).into());
        let file = root.join(name);
        write(&file, text, 200);
        for (source, text) in COMMITTED {
            write(&root.join(source), text, 300);
        }
        let product = Product { name: &file, place: &file };
        let mut found = Vec::new();
        for (source, text) in COMMITTED {
            write(&root.join(source), text, 100);
            let modules = module_names([&file, Path::new("pkg/_other.so")]);
            let newer = SourceIndex::new(root, &commit).newer_source(&product, &modules);
            found.extend(newer.map(|source| path::name_from(root, &source)));
            write(&root.join(source), text, 300);
        }
        assert_eq!(found.join(" "), expected, "{name}");
    }
}
