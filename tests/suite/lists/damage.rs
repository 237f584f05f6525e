use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::support::*;

fn segment(sandbox: &Sandbox) -> PathBuf {
    sandbox.files("state/index", ".segment").pop().unwrap()
}

fn harms(path: &std::path::Path) -> Vec<Box<dyn Fn()>> {
    let (size, path) = (path.metadata().unwrap().len(), path.to_path_buf());
    let open = |path: &PathBuf| std::fs::File::options().read(true).write(true).open(path).unwrap();
    let mut harms: Vec<Box<dyn Fn()>> = Vec::new();
    for at in [0, size / 3, size * 9 / 10, size - 60, size - 1] {
        let path = path.clone();
        harms.push(Box::new(move || {
            open(&path).write_all_at(&[!std::fs::read(&path).unwrap()[at as usize]], at).unwrap()
        }));
    }
    for length in [0, size / 2] {
        let path = path.clone();
        harms.push(Box::new(move || open(&path).set_len(length).unwrap()));
    }
    harms.push(Box::new(move || std::fs::remove_file(&path).unwrap()));
    harms
}

#[test]
fn an_index_damaged_before_a_start_is_rebuilt() {
    let list = domains(300);
    let sandbox = Sandbox::new("", &list);
    sandbox.run("compile").success();
    let (path, whole) = (segment(&sandbox), std::fs::read(segment(&sandbox)).unwrap());
    for harm in harms(&path) {
        harm();
        sandbox.assert_verdicts("", &list.lines().collect::<Vec<_>>(), &["fine.test"]);
        assert!(std::fs::read(&path).unwrap() == whole);
    }
}

#[test]
fn an_index_damaged_while_serving_never_lets_a_request_through() {
    let (list, origin) = (domains(300), Origin::hello());
    // Were a listed name to pass, it would go to this parent and not to a resolver.
    let settings = format!("[upstream]\nproxy = '{}'", origin.url(""));
    let mut outcomes = std::collections::BTreeSet::new();
    for number in 0..8 {
        let proxy = Sandbox::new(&settings, &list).start();
        harms(&segment(&proxy.sandbox))[number]();
        let mut wire = proxy.wire();
        eventually("every rule holds again", || {
            let statuses: Vec<_> = list.lines().map(|host| wire.get(&format!("http://{host}/"), "").status()).collect();
            outcomes.extend(statuses.iter().copied());
            statuses.iter().all(|&status| status == 403) && proxy.sandbox.files("state/index", ".segment").len() == 1
        });
    }
    assert_eq!((outcomes, origin.connections()), ([403, 503].into(), 0));
}

#[test]
fn a_kill_at_any_point_in_a_build_leaves_whole_rules_and_no_litter() {
    let (sandbox, list) = (Sandbox::new("", ""), domains(30_000));
    sandbox.write("ads.txt", &list);
    let started = std::time::Instant::now();
    sandbox.run("compile").success();
    let build = started.elapsed();
    for step in 0..10 {
        sandbox.write("ads.txt", format!("first{step}.test\n{list}last{step}.test\n"));
        let mut compile = sandbox.command("compile").spawn().unwrap();
        std::thread::sleep(build * step / 9);
        compile.kill().and_then(|()| compile.wait()).unwrap();
        sandbox.assert_verdicts(
            "",
            &[&format!("first{step}.test"), "host15000.listed.test", &format!("last{step}.test")],
            &["fine.test"],
        );
        assert_eq!(
            (sandbox.files("state/index", "draft").len(), sandbox.files("state/index", ".segment").len()),
            (0, 1)
        );
    }
}

#[test]
fn processes_on_one_state_folder_leave_each_other_alone() {
    let proxy = Sandbox::new("", domains(3000)).start();
    let (sandbox, live) = (&proxy.sandbox, segment(&proxy.sandbox));
    (0..12).for_each(|n| sandbox.write(&format!("{n}.toml"), format!("[[list]]\npath = '{n}.txt'")));
    (0..12).for_each(|n| sandbox.write(&format!("{n}.txt"), format!("only{n}.test\n{}", domains(1000))));
    std::thread::scope(|scope| {
        for n in (0..12).chain(0..12) {
            scope.spawn(move || {
                sandbox.assert_verdicts(
                    &format!("--config {n}.toml"),
                    &[&format!("only{n}.test")],
                    &["host2999.listed.test"],
                )
            });
        }
    });
    assert!(live.exists() && proxy.status("http://host2999.listed.test/") == 403);
}

#[test]
fn a_state_folder_that_cannot_be_written_costs_only_the_quick_start() {
    let sandbox = Sandbox::new("", "ads.test");
    sandbox.write("state", "a file in the folder's place");
    sandbox.run("compile").fails_with(&["cannot write"]);
    assert_eq!(sandbox.start().status("http://ads.test/"), 403);
}
