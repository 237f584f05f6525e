use crate::support::*;

fn zipped(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, text) in files {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut archive, text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn a_list_means_the_same_however_it_was_saved() {
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
    };
    for clean in [
        "ads.test\nbücher.test\n",
        "0.0.0.0 ads.test\n0.0.0.0 bücher.test\n",
        "||ads.test^\n||bücher.test^\n",
        "id,url\n1,http://ads.test/\n2,http://bücher.test/\n",
    ] {
        let quoted: String = clean.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\""))).collect();
        let texts = [
            clean.replace('\n', "\r\n"),
            clean.replace('\n', "\r"),
            clean.replace('\n', "  \n\n"),
            clean.trim_end().to_uppercase(),
            clean.replace(',', ";"),
            clean.replace([',', ' '], "\t"),
            format!("\u{feff}\u{feff}{clean}"),
            format!("My blocked sites\n\n{clean}"),
            quoted,
        ];
        for saved in texts.map(String::into_bytes).into_iter().chain([
            utf16(clean, u16::to_le_bytes),
            utf16(clean, u16::to_be_bytes),
            gzip(clean.as_bytes()),
            zipped(&[("README", "Read me."), ("lists/ads.txt", clean), ("__MACOSX/._ads.txt", "\0")]),
        ]) {
            eprintln!("{:?}", String::from_utf8_lossy(&saved));
            Sandbox::new("", saved).assert_verdicts(
                "",
                &["ads.test", "xn--bcher-kva.test"],
                &["fine.test", "my.sites", "x.url"],
            );
        }
    }
}

#[test]
fn what_is_not_a_list_is_refused_with_the_file_and_the_cause() {
    for (content, cause) in [
        (noise(5000, 3), "binary"),
        (b"<!DOCTYPE html><html>ads.test</html>".into(), "HTML"),
        (b"\xfd7zXZ\0rest".into(), "packed with xz"),
        (b"\x28\xb5\x2f\xfdrest".into(), "packed with zstd"),
        (b"BZh91AY&SY".into(), "packed with bzip2"),
        (zipped(&[("[Content_Types].xml", "<Types/>")]), "save it as CSV"),
        (zipped(&[("bomb.txt", &"a.test\n".repeat(3_000_000))]), "unpacks to over"),
        (b"PK\x03\x04rest".into(), "zip"),
        (b"Dear reader, this is a letter.\nIt has no rules at all.\n".into(), "not recognised"),
        (b"||ads.test^$popup\n".into(), "no usable rule"),
        (b"^ads?\\.\n".into(), "format = \"regex\""),
        (b"a.test,b.test\nc.test,d.test\n".into(), "column"),
        (
            b"id,url,note\n1,http://a.test/x,\"5 inch\n2,http://b.test/x,ok\n3,http://c.test/x,\"fine\"\n".into(),
            "never closed",
        ),
        (format!("ads.test\n{}", "x".repeat(300_000)).into(), "line 2 is over the limit"),
        (gzip(&b"a.test\n".repeat(3_000_000)), "unpacks to over"),
        (gzip(domains(9000).as_bytes())[..9000].into(), "incomplete"),
    ] {
        Sandbox::new("", content).run("lists").fails_with(&["ads.txt", cause]);
    }
    for content in ["", "# nothing yet\n\n"] {
        Sandbox::new("", content).assert_verdicts("", &[], &["fine.test"]);
    }
}

#[test]
fn a_column_with_no_rules_is_an_error() {
    for (setting, cell) in
        [("column = 1", "a.test"), ("column = 3", "a.test"), ("column = 'uri'", "a.test"), ("format = 'csv'", "none")]
    {
        Sandbox::new(&format!("[[list]]\npath = 'ads.txt'\n{setting}"), format!("id,url\n1,{cell}\n"))
            .run("validate")
            .fails_with(&["holds hosts or URLs"]);
    }
}

#[test]
fn own_rules_are_never_taken_for_a_table() {
    let (sandbox, urls) =
        (Sandbox::new("", ""), ["http://a.test/@1.5,2", "http://b.test/@1.5,2", "http://c.test/@1.5,2"]);
    for url in &urls {
        drop(sandbox.run(&format!("block {url}")).success());
    }
    sandbox.assert_verdicts("", &urls, &["http://a.test/@1.5"]);
}

#[test]
fn lists_shows_each_skipped_kind_with_its_first_line() {
    let sandbox = Sandbox::new(
        "",
        "[Adblock Plus]\n||ads.test^\n||a.test^$popup\n||b.test^$csp=x\n###banner\nx.test#@##ad\n/(?=x)y/\n",
    );
    let shown = sandbox.run("lists").success();
    assert_has(
        &shown,
        &[
            "ads: 1 rule (adblock, block), 5 lines skipped",
            "skipped 2: modifier",
            "line 3: ||a.test^$popup",
            "skipped 2: cosmetic",
            "look-around",
        ],
    );
    let json: serde_json::Value = serde_json::from_str(&sandbox.run("lists --json").success()).unwrap();
    assert_eq!((&json[0]["rules"], &json[0]["format"]), (&1.into(), &"adblock".into()));
}

pub fn categories_archive() -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in CATEGORIES {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, content.as_bytes()).unwrap();
    }
    let mut link = tar::Header::new_gnu();
    link.set_entry_type(tar::EntryType::Symlink);
    link.set_size(0);
    archive.append_link(&mut link, "bl/jeux", "games").unwrap();
    gzip(&archive.into_inner().unwrap())
}

const CATEGORIES: [(&str, &str); 6] = [
    ("bl/games/domains.0", "games.test\n"),
    ("bl/games/domains.1", "more-games.test\n"),
    ("bl/games/urls", "portal.test/play\n"),
    ("bl/games/expressions", "/arcade[0-9]+/\n"),
    ("bl/games/usage", "black\n"),
    ("bl/news/domains", "news.test\n"),
];

#[test]
fn categories_must_be_chosen_and_a_denial_names_its_own() {
    let sandbox = Sandbox::empty();
    for (name, content) in CATEGORIES {
        sandbox.write(name, content);
    }
    std::os::unix::fs::symlink("games", sandbox.path("bl/jeux")).unwrap();
    sandbox.write("bl.tar.gz", categories_archive());
    for source in ["bl", "bl.tar.gz"] {
        sandbox.run(&format!("lists --list {source}")).fails_with(&["choose its `categories`", "games, jeux, news"]);
        sandbox.run(&format!("lists --list {source}#gmes")).fails_with(&["did you mean \"games\""]);
        let blocked = ["x.games.test", "more-games.test", "http://portal.test/play/1", "http://any.test/arcade7/"];
        sandbox.assert_verdicts(&format!("--list {source}#jeux"), &blocked, &["news.test", "portal.test", "black"]);
        assert_has(&sandbox.run(&format!("check --list {source}#games+news news.test")).out, &["/news\tnews.test"]);
    }
}

#[test]
fn a_folder_is_all_its_lists_and_none_of_its_clutter() {
    let sandbox = Sandbox::empty();
    for (name, content) in [
        ("all/a.txt", "a.test"),
        ("all/deep/b.hosts", "0.0.0.0 b.test"),
        ("all/a.txt~", "old.test"),
        ("all/README.md", "readme.test"),
    ] {
        sandbox.write(name, content);
    }
    sandbox.assert_verdicts("--list all", &["a.test", "b.test"], &["old.test", "readme.test"]);
    sandbox.write("clutter/a.txt.bak", "a.test");
    sandbox.run("validate --list clutter").fails_with(&["holds no list", "a.txt.bak"]);
}

#[test]
fn a_large_list_is_built_once_whatever_happens_to_the_small_ones() {
    let sandbox = Sandbox::new("[[list]]\npath = 'large.txt'", "ads.test");
    sandbox.write("large.txt", domains(30_000));
    let large = || {
        sandbox.run("compile").success();
        let largest = sandbox
            .files("state/index", ".segment")
            .into_iter()
            .max_by_key(|path| path.metadata().unwrap().len())
            .unwrap();
        (largest.metadata().unwrap().modified().unwrap(), largest)
    };
    let first = large();
    sandbox.write("ads.txt", "new.test");
    sandbox.run("allow host1.listed.test").success();
    sandbox.run("check --list ads.txt fine.test").success();
    assert_eq!(large(), first);
    sandbox.assert_verdicts("", &["new.test", "host2.listed.test"], &["ads.test", "host1.listed.test"]);
}

#[test]
fn a_compiled_index_serves_copies_of_its_lists_on_another_machine() {
    let [baker, replica] = [(); 2].map(|()| Sandbox::new("", domains(500)));
    baker.run("compile").success();
    let name = baker.files("state/index", ".segment")[0]
        .file_name()
        .unwrap()
        .to_str()
        .map(|name| format!("state/index/{name}"))
        .unwrap();
    replica.write(&name, std::fs::read(baker.path(&name)).unwrap());
    let written = || replica.path(&name).metadata().unwrap().modified().unwrap();
    let before = written();
    replica.assert_verdicts("", &["host499.listed.test"], &[]);
    assert_eq!((written(), replica.files("state/index", ".segment").len()), (before, 1));
}

#[test]
fn a_regex_over_the_size_limit_is_skipped_with_that_reason() {
    let sandbox =
        Sandbox::new("", format!("[Adblock Plus]\n||ads.test^\n/{}/\n/(a{{900}}){{900}}/\n", "ab".repeat(5000)));
    assert_has(&sandbox.run("lists").success(), &["skipped 2: regex is over the size limit"]);
}

#[test]
fn lists_names_the_column_the_hours_the_methods_and_the_public_suffixes() {
    let settings = "[[list]]\npath = 'feed.csv'\nhours = '08:00-15:00'\ntime_zone = 'UTC'\nmethods = ['post']";
    let sandbox = Sandbox::new(settings, "co.uk\n=github.io\n.zip\nshop.co.uk\n");
    sandbox.write("feed.csv", "id,Domain\n1,a.test\n");
    assert_has(
        &sandbox.run("lists").success(),
        &[
            "column \"Domain\"",
            "in force 08:00-15:00 (UTC)",
            "only for POST",
            "2 rules for a whole public suffix",
            "co.uk",
        ],
    );
}

#[test]
fn a_feed_longer_than_its_sample_is_streamed_and_its_lines_are_known() {
    let records: Vec<_> = (0..20_000).map(|n| format!(r#"{{"url": "http://h{n}.test/x", "id": {n}}}"#)).collect();
    let feed = format!("{{\"urls\": [\n{}\n]}}", records.join(",\n"));
    let sandbox = Sandbox::new("", zipped(&[("full.json", &feed)]));
    assert_has(&sandbox.run("lists").success(), &["20,000 rules (json", "field \"url\""]);
    assert_has(&sandbox.run("check --why http://h19999.test/x").out, &["block", "full.json:20001:"]);
    sandbox.write("ads.txt", feed.replace("\n]}", "], \"action\": \"allow\"}"));
    sandbox.run("lists").fails_with(&["reverses the meaning"]);
}

#[test]
fn a_local_files_includes_are_read_once_and_watched_and_a_downloads_are_not_followed() {
    let sandbox = Sandbox::new("", "");
    let included = sandbox.path("more/urls");
    sandbox.write("ads.txt", format!("#listcategory: \"ads\"\n.Include<{}>\n", included.display()));
    sandbox.write("more/urls", "b.test/foo\n.Include<../ads.txt>\n.Include<domains>\n");
    sandbox.write("more/domains", "c.test\n");
    assert_has(&sandbox.run("check --why c.test").out, &["block", "more/domains:1:"]);
    let list = format!("d.test\n.Include<{}>\n", included.display());
    let source = Origin::answering(move |_| ok(&list));
    Sandbox::empty().assert_verdicts(&format!("--list {}", source.url("/list")), &["d.test"], &["c.test"]);
    let proxy = sandbox.start();
    assert!(proxy.blocks("http://b.test/foo.html"));
    proxy.sandbox.write("more/domains", "c.test\ne.test\n");
    eventually("the included file's change is in force", || proxy.blocks("e.test"));
}

#[test]
fn what_reverses_a_list_is_seen_however_late_or_wherever_it_is() {
    let rows: String = (0..20_000).map(|n| format!("http://h{n}.test/,1\n")).collect();
    Sandbox::new("", format!("url,label\n{rows}http://good.test/,0\n")).run("lists").fails_with(&["column 2 says yes"]);
    let both = zipped(&[("blacklist.txt", "a.test\n"), ("whitelist.txt", "b.test\n")]);
    Sandbox::new("", both).run("lists").fails_with(&["whitelist.txt", "its name says the opposite"]);
}
