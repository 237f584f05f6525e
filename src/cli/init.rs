//! `init` and `ca init`: the first files of a set-up. Neither overwrites anything.

use std::fs::File;
use std::io::{ErrorKind, Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::ConfigFile;
use crate::config::{STARTER_LIST, TEMPLATE};

#[derive(clap::Args)]
pub struct Init {
    /// Where to write it [default: bloomgate/bloomgate.toml in your config folder]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
pub(super) enum Ca {
    /// Make a CA in the state folder, and say how to trust it
    Init(ConfigFile),
}

impl Init {
    pub fn run(self) -> Result<()> {
        let flag = self.config.as_ref().map_or(String::new(), |path| format!(" --config {}", path.display()));
        let path = self.config.or_else(|| Some(dirs::config_dir()?.join("bloomgate/bloomgate.toml")));
        let path = path.context("there is no home folder; name a file with --config")?;
        let is_new = create(&path, &TEMPLATE.replace("../blocklists/", ""))?;
        ensure!(is_new, "{} already exists, and was left as it is", path.display());
        create(&path.with_file_name("starter.txt"), STARTER_LIST)?;
        Ok(writeln!(
            stdout(),
            "wrote {}, with a starter list beside it\nadd your lists there, then run: bloomgate run{flag}",
            path.display()
        )?)
    }
}

/// Returns false if the file is already there.
fn create(path: &Path, text: &str) -> Result<bool> {
    let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    match folder.and_then(|()| File::create_new(path)).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        outcome => outcome.map(|()| true).with_context(|| format!("cannot write {}", path.display())),
    }
}

impl Ca {
    pub fn run(self) -> Result<()> {
        let Self::Init(file) = self;
        let (path, is_new) = crate::tls::create_authority(&file.load()?.settings)?;
        let path = format!("'{}'", std::path::absolute(path)?.display().to_string().replace('\'', r"'\''"));
        let outcome = if is_new { "made a CA" } else { "a CA already exists, and was left as it is" };
        Ok(writeln!(
            stdout(),
            "{outcome}: {path}
Whoever has its key can pose as any site to the clients that trust it, so keep the key where it is.

Trust it on each client:
  Debian, Ubuntu   sudo cp {path} /usr/local/share/ca-certificates/bloomgate.crt && sudo update-ca-certificates
  Fedora, Arch     sudo trust anchor {path}
  Chrome on Linux  certutil -d sql:$HOME/.pki/nssdb -A -t C,, -n bloomgate -i {path}
  Firefox          Settings, Privacy & Security, View Certificates, Authorities, Import
  macOS            sudo security add-trusted-cert -d -k /Library/Keychains/System.keychain {path}
  Windows          certutil -addstore Root ca.pem
  Android, iOS     open ca.pem on the device, and install it as a trusted CA

Then set mode = \"listed\" in [inspect]."
        )?)
    }
}
