//! The folders depend one way, in the order in which their parent declares them.

use std::path::{Path, PathBuf};

fn files_under(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")].into_iter().filter(|file| file.exists()).collect(),
    }
}

#[test]
fn each_module_uses_only_those_declared_before_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for (parent, prefix) in [("lib.rs", "crate::"), ("proxy/mod.rs", "crate::proxy::")] {
        let text = std::fs::read_to_string(source.join(parent)).unwrap();
        let order: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
        assert!(order.len() > 10, "{order:?}");
        for (at, module) in order.iter().enumerate() {
            let path = source.join(parent).with_file_name(module);
            for file in files_under(&path) {
                let code = std::fs::read_to_string(&file).unwrap();
                let is_beside_parent = file.parent() == path.parent() || file == path.join("mod.rs");
                for later in &order[at + 1..] {
                    let uses = |prefix: &str| code.contains(&format!("{prefix}{later}::"));
                    assert!(!(uses(prefix) || is_beside_parent && uses("super::")), "{} uses {later}", file.display());
                }
            }
        }
    }
}
