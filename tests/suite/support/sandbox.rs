use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::Running;

/// A folder with a config, lists and a state folder, and no access to the user's own.
pub struct Sandbox {
    folder: tempfile::TempDir,
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Sandbox {
    pub fn empty() -> Self {
        // Tests run side by side, and some hold hundreds of sockets.
        bloomgate::internals::os::files::raise_descriptor_limit();
        Self { folder: tempfile::tempdir().unwrap() }
    }

    /// With `list` as the block list named `ads`, after `settings`.
    pub fn new(settings: &str, list: impl AsRef<[u8]>) -> Self {
        let sandbox = Self::empty();
        sandbox.write("ads.txt", list);
        sandbox.configure(settings);
        sandbox
    }

    pub fn configure(&self, settings: &str) {
        self.write("bloomgate.toml", format!("{settings}\n[[list]]\npath = 'ads.txt'\n"));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path("draft"), content).unwrap();
        std::fs::rename(self.path("draft"), self.path(name)).unwrap();
    }

    /// Replaces all of `files` at once, as Kubernetes updates a ConfigMap.
    pub fn swap_in(&self, version: &str, files: &[(&str, &str)]) {
        for (name, content) in files {
            self.write(&format!("..{version}/{name}"), content);
            let _ = std::os::unix::fs::symlink(format!("..data/{name}"), self.path(name));
        }
        std::os::unix::fs::symlink(format!("..{version}"), self.path("..next")).unwrap();
        std::fs::rename(self.path("..next"), self.path("..data")).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn files(&self, folder: &str, containing: &str) -> Vec<PathBuf> {
        let entries = self.path(folder).read_dir().into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_name().to_string_lossy().contains(containing))
            .map(|entry| entry.path())
            .collect()
    }

    /// `arguments` are separated by spaces.
    pub fn command(&self, arguments: &str) -> Command {
        self.program(env!("CARGO_BIN_EXE_bloomgate"), arguments)
    }

    pub fn program(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(self.folder.path()).env_clear();
        command.envs(std::env::vars().filter(|(name, _)| name == "BLOOMGATE_PORTABLE" || name == "PATH"));
        command.env("HOME", self.path("home")).env("BLOOMGATE_STATE_DIR", self.path("state"));
        command.env("BLOOMGATE_LISTEN", "127.0.0.1:0").env("BLOOMGATE_ADMIN_LISTEN", "127.0.0.1:0");
        if self.path("bloomgate.toml").exists() {
            command.env("BLOOMGATE_CONFIG", "bloomgate.toml");
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, arguments: &str) -> Output {
        Output::of(&mut self.command(arguments), "")
    }

    pub fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> Output {
        Output::of(&mut self.command(arguments), input)
    }

    #[track_caller]
    pub fn assert_verdicts(&self, arguments: &str, blocked: &[&str], allowed: &[&str]) {
        let output = self.feed(&format!("check {arguments}"), [blocked, allowed].concat().join("\n"));
        let expected = blocked.iter().map(|url| ["block", url]).chain(allowed.iter().map(|url| ["allow", url]));
        let found: Vec<Vec<_>> = output.out.lines().map(|line| line.split('\t').take(2).collect()).collect();
        assert_eq!(found, expected.collect::<Vec<_>>(), "{}", output.err);
        assert_eq!(output.code, i32::from(!blocked.is_empty()));
    }

    pub fn start(self) -> Running {
        let command = self.command("run");
        Running::start(self, command)
    }

    pub fn start_with_descriptors(self, limit: usize) -> Running {
        let mut command = self.program("sh", "-c");
        command.args([&format!("ulimit -n {limit} && exec \"$0\""), env!("CARGO_BIN_EXE_bloomgate")]);
        Running::start(self, command)
    }
}

impl Output {
    pub fn of(command: &mut Command, input: impl AsRef<[u8]>) -> Self {
        let mut child = command.spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
        std::thread::spawn(move || stdin.write_all(&input));
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, 0, "{}", self.err);
        self.out
    }

    #[track_caller]
    pub fn fails_with(&self, causes: &[&str]) {
        assert_ne!(self.code, 0, "{self:?}");
        super::assert_has(&self.err, causes);
    }
}
