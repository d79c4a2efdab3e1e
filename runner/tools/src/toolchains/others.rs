//! The tools for which a list of names is enough: Java, Go, CUDA, Perl, Ruby, Homebrew, version
//! managers such as asdf and mise, the shell, `make` and the dynamic loader.

use super::{Ecosystem, Folder, Layout, folder};
use model::plan::Access;

pub struct OtherTools;

const FOLDERS: &[Folder] = &[
    folder("mise", "", "config/mise/config.toml", Access::ReadOnly),
    folder("asdf", "", "home/.tool-versions", Access::ReadOnly),
    folder("go", "GOMODCACHE", "home/go/pkg/mod", Access::CopyOnWrite),
    folder("mvn", "", "home/.m2/repository", Access::CopyOnWrite),
];

impl Ecosystem for OtherTools {
    fn layout(&self) -> Layout {
        Layout {
            programs: &["git", "nvcc"],
            // These mark a JDK, Go, a CUDA toolkit, Homebrew and a version manager.
            marks: &["lib/modules", "pkg/tool", "nvvm", "Cellar", "shims"],
            folders: FOLDERS,
            selectors: &[
                "JAVA_HOME",
                "GOROOT",
                "CUDA_HOME",
                "CUDA_PATH",
                "CUDA_ROOT",
                "CUDAToolkit_ROOT",
            ],
            overrides: &[
                "LD_PRELOAD",
                "LD_AUDIT",
                "GCONV_PATH",
                "PERL5OPT",
                "PERL5LIB",
                "RUBYOPT",
                "RUBYLIB",
                "JAVA_TOOL_OPTIONS",
                "JDK_JAVA_OPTIONS",
                "_JAVA_OPTIONS",
            ],
            overrides_when_passed: &[
                "BASH_ENV",
                "ENV",
                "BASH_FUNC_*",
                "MAKEFLAGS",
                "MAKEFILES",
                "GOFLAGS",
            ],
        }
    }
}
