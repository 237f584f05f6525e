use serde::Deserialize;

use crate::support::*;

#[derive(Deserialize)]
struct Cases {
    case: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    #[serde(default)]
    before: String,
    #[serde(default)]
    settings: String,
    /// What `check` is told of the request.
    #[serde(default)]
    flags: String,
    list: String,
    #[serde(default)]
    block: Vec<String>,
    #[serde(default)]
    allow: Vec<String>,
    /// An error that has this in it is the only right outcome.
    refusal: Option<String>,
}

#[test]
fn every_case_has_its_verdicts_with_every_kind_of_filter() {
    let files = [
        include_str!("../../cases/matching.toml"),
        include_str!("../../cases/formats.toml"),
        include_str!("../../cases/lists.toml"),
        include_str!("../../cases/feeds.toml"),
        include_str!("../../cases/conditions.toml"),
        include_str!("../../cases/refusals.toml"),
    ];
    for case in files.into_iter().flat_map(|file| toml::from_str::<Cases>(file).unwrap().case) {
        for kind in ["blocked", "balanced", "classic"] {
            eprintln!("{} ({kind})", case.name);
            let sandbox = Sandbox::new(
                &format!("{}\n[filter]\nkind = '{kind}'\n[[list]]\npath = 'case.txt'\n{}", case.before, case.settings),
                "",
            );
            sandbox.write("case.txt", &case.list);
            if let Some(cause) = &case.refusal {
                sandbox.run("validate").fails_with(&["case.txt", cause]);
                break;
            }
            let [block, allow] =
                [&case.block, &case.allow].map(|urls| urls.iter().map(String::as_str).collect::<Vec<_>>());
            sandbox.assert_verdicts(&case.flags, &block, &allow);
        }
    }
}

#[test]
fn force_block_beats_allow_beats_block_and_an_exception_stays_in_its_list() {
    let lists = "[[list]]\npath = 'publisher.txt'\n[[list]]\npath = 'yes.txt'\naction = 'allow'\n[[list]]\npath = 'never.txt'\naction = 'force-block'";
    let sandbox = Sandbox::new(lists, "a.test\nb.test\nc.test\n");
    sandbox.write("publisher.txt", "||d.test^\n@@||a.test^$important\n||a.test^$badfilter\n");
    sandbox.write("yes.txt", "b.test\nc.test\n");
    sandbox.write("never.txt", "c.test\n");
    sandbox.assert_verdicts("", &["a.test", "c.test", "d.test"], &["b.test"]);
}
