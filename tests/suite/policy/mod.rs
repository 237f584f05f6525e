mod grants;
mod own_rules;
#[cfg(target_os = "linux")]
mod properties;
mod report_only;
mod settings;
