//! What a valid config does that its author may not expect.

use super::{Action, Config, Group, List, Source, Verdict};

impl Config {
    /// Facts worth stating.
    pub fn notes(&self) -> Vec<String> {
        let has_groups = !self.settings.groups.is_empty();
        let allow_lists = self.lists.iter().filter(|list| has_groups && is_configured_allow_list(list));
        let reach = |list: &List| Some(format!("allow list \"{}\" reaches {}", list.name, self.audience(list)?));
        let mut notes: Vec<_> = allow_lists.filter_map(reach).collect();
        for group in self.settings.groups.iter().filter(|group| group.is_closed()) {
            let opens = |list: &List| is_configured_allow_list(list) && self.has_list(Some(group), list, None);
            let state =
                if self.lists.iter().any(opens) { "only its own lists open it" } else { "it names no allow list" };
            notes.push(format!(
                "group \"{}\" blocks by default, and {state}; own rules and pauses reach it only if they name it",
                group.name
            ));
            if !self.enforces_for(Some(group)) {
                notes.push(format!("group \"{}\" is open all the same, since enforce = false", group.name));
            }
        }
        let is_block_list = |list: &&List| list.action == Action::Block && !matches!(list.source, Source::Own(_));
        for group in &self.settings.groups {
            let allows_by_default = group.default.unwrap_or(self.settings.default) == Verdict::Allow;
            let mut block_lists = self.lists.iter().filter(is_block_list).peekable();
            if allows_by_default
                && block_lists.peek().is_some()
                && !block_lists.any(|list| self.has_list(Some(group), list, None))
            {
                notes.push(format!("group \"{}\" gets none of the block lists", group.name));
            }
        }
        let on_trial = self.lists.iter().filter(|list| !list.enforce);
        notes.extend(
            on_trial.map(|list| format!("list \"{}\" has enforce = false, so its blocks are only logged", list.name)),
        );
        notes
    }

    /// What is likely to be a mistake. `validate --strict` fails on these.
    pub fn warnings(&self) -> Vec<String> {
        let configured = self.lists.iter().filter(|list| !matches!(list.source, Source::Own(_)));
        let unused = configured.filter(|list| self.audience(list).is_none());
        let mut warnings: Vec<_> =
            unused.map(|list| format!("list \"{}\" reaches no client, since no `lists` names it", list.name)).collect();
        if self.settings.upstream.parent.is_some()
            && self.audiences().any(|group| self.blocks_private_destinations(group))
        {
            warnings.push(
                "private_destinations = \"block\" cannot hold for a name that only the parent proxy resolves; \
                 names that resolve on this machine are checked"
                    .into(),
            );
        }
        if self.settings.auth.required && self.settings.has_transparent_listener() {
            warnings
                .push("`auth.required` shuts out every transparent connection, since none can give a password".into());
        }
        warnings
    }

    /// Warnings about allow lists that reach the clients in no group only because a group has let go of them.
    pub fn grants_widened_since(&self, old: &Self) -> Vec<String> {
        let was_kept_back =
            |list: &&List| old.lists.iter().any(|was| was.name == list.name && !old.has_list(None, was, None));
        let is_unnamed = |list: &&List| self.settings.lists.is_none() && self.has_list(None, list, None);
        let widened =
            self.lists.iter().filter(|list| is_configured_allow_list(list)).filter(is_unnamed).filter(was_kept_back);
        let warning = |list: &List| {
            format!(
                "allow list \"{}\" now reaches the clients in no group, since no group names it; remove it, or set `lists`",
                list.name
            )
        };
        widened.map(warning).collect()
    }

    /// The clients that have a list, in words. `None` if there are none.
    fn audience(&self, list: &List) -> Option<String> {
        let name = |group: Option<&Group>| {
            group.map_or("clients in no group".into(), |group| format!("group \"{}\"", group.name))
        };
        let names: Vec<_> = self.audiences().filter(|group| self.has_list(*group, list, None)).map(name).collect();
        (!names.is_empty()).then(|| names.join(", "))
    }
}

fn is_configured_allow_list(list: &List) -> bool {
    list.action == Action::Allow && !matches!(list.source, Source::Own(_))
}
