//! Who gets which lists. A grant never spreads by omission.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use ipnet::IpNet;

use super::{Action, Config, Group, List, Source, Verdict};

impl Group {
    /// Whether it sets `default = "block"` itself. Then only what names it can open it.
    pub fn is_closed(&self) -> bool {
        self.default == Some(Verdict::Block)
    }
}

impl List {
    /// Whether an entry of a `lists` setting names this list, or any category of it.
    fn is_named_by(&self, entry: &str) -> bool {
        entry == self.name || self.categories.iter().any(|category| self.is_category_named_by(entry, category))
    }

    fn is_category_named_by(&self, entry: &str, category: &str) -> bool {
        let named = entry.strip_prefix(&self.name).and_then(|rest| rest.strip_prefix('/'));
        named.is_some_and(|named| named.eq_ignore_ascii_case(category))
    }
}

impl Config {
    /// Each group in order, then `None` for the clients in no group.
    pub fn audiences(&self) -> impl Iterator<Item = Option<&Group>> {
        self.settings.groups.iter().map(Some).chain([None])
    }

    pub fn group(&self, name: &str) -> Result<&Group> {
        let groups = &self.settings.groups;
        if let Some(group) = groups.iter().find(|group| group.name == name) {
            return Ok(group);
        }
        ensure!(!groups.is_empty(), "there is no group \"{name}\"; the config has no groups");
        let names: Vec<_> = groups.iter().map(|group| group.name.as_str()).collect();
        bail!("there is no group \"{name}\"; the groups are: {}", names.join(", "))
    }

    /// Whether a group has a list. With a `category`, whether it has that one; without, whether it has any.
    pub fn has_list(&self, group: Option<&Group>, list: &List, category: Option<&str>) -> bool {
        let is_named_in = |entries: &[String]| {
            entries.iter().any(|entry| match category {
                Some(category) => *entry == list.name || list.is_category_named_by(entry, category),
                None => list.is_named_by(entry),
            })
        };
        let is_grant = list.action == Action::Allow;
        let is_closed = group.is_some_and(Group::is_closed);
        if matches!(list.source, Source::Own(_)) {
            return !(is_grant && is_closed);
        }
        if list.action == Action::ForceBlock {
            return true;
        }
        if let Some(entries) = group.and_then(|group| group.lists.as_ref()) {
            return is_named_in(entries);
        }
        if is_grant && is_closed {
            return false;
        }
        match &self.settings.lists {
            Some(entries) => is_named_in(entries),
            None => !is_grant || !self.group_entries().any(|entry| list.is_named_by(entry)),
        }
    }

    /// Adds an allow list that every client gets, closed groups too, and blocks all that no allow list names.
    pub fn allow_only(&mut self, name: &str, path: PathBuf) {
        let named = |group: Option<&Group>| {
            let mut entries = vec![name.to_string()];
            for list in &self.lists {
                if list.categories.is_empty() && self.has_list(group, list, None) {
                    entries.push(list.name.clone());
                }
                let categories = list.categories.iter().filter(|category| self.has_list(group, list, Some(category)));
                entries.extend(categories.map(|category| format!("{}/{category}", list.name)));
            }
            entries
        };
        let mut each_lists: Vec<_> = self.audiences().map(named).collect();
        self.settings.lists = each_lists.pop();
        self.settings.default = Verdict::Block;
        for (group, lists) in self.settings.groups.iter_mut().zip(each_lists) {
            group.lists = Some(lists);
            group.default.take_if(|default| *default == Verdict::Allow);
        }
        self.lists.insert(0, List::built_in(name, Source::Path(path), Action::Allow));
    }

    /// Whether a list decides any client's requests, as opposed to being unused or only reported.
    pub fn enforces(&self, list: &List) -> bool {
        let is_enforced_for = |group: Option<&Group>| {
            (self.enforces_for(group) || list.action == Action::ForceBlock) && self.has_list(group, list, None)
        };
        list.enforce && self.audiences().any(is_enforced_for)
    }

    pub fn enforces_for(&self, group: Option<&Group>) -> bool {
        group.and_then(|group| group.enforce).unwrap_or(self.settings.enforce)
    }

    pub fn blocks_private_destinations(&self, group: Option<&Group>) -> bool {
        group.and_then(|group| group.private_destinations).unwrap_or(self.settings.guard.private_destinations)
            == Verdict::Block
    }

    /// Groups that no client can reach, each with the reason.
    pub fn shadowed_groups(&self) -> Vec<String> {
        let groups = &self.settings.groups;
        let shadowed = groups.iter().enumerate().filter_map(|(at, group)| {
            let first = self.shadowing(group, &groups[..at])?;
            Some(format!("group \"{}\" is shadowed: \"{}\" comes first and takes its clients", group.name, first.name))
        });
        shadowed.collect()
    }

    fn shadowing<'g>(&self, group: &Group, earlier: &'g [Group]) -> Option<&'g Group> {
        let taken = IpNet::aggregate(&earlier.iter().flat_map(|other| other.clients.0.iter().copied()).collect());
        let are_clients_taken = group.clients.0.iter().all(|range| taken.iter().any(|other| other.contains(range)));
        let are_users_taken = group.users.iter().all(|user| earlier.iter().any(|other| other.users.contains(user)));
        if are_clients_taken && are_users_taken {
            return earlier.iter().find(|other| {
                other.users.iter().any(|user| group.users.contains(user))
                    || other.clients.0.iter().any(|a| group.clients.0.iter().any(|b| a.contains(b) || b.contains(a)))
            });
        }
        let served = &self.settings.guard.clients.0;
        earlier.iter().find(|other| served.iter().all(|served| other.clients.0.iter().any(|own| own.contains(served))))
    }

    pub(super) fn validate_groups(&self) -> Result<()> {
        let groups = &self.settings.groups;
        for (at, group) in groups.iter().enumerate() {
            let name = &group.name;
            ensure!(!name.is_empty() && !name.contains(char::is_control), "a group's name must be one line of text");
            ensure!(groups[..at].iter().all(|other| other.name != *name), "two groups are named \"{name}\"");
            ensure!(
                !group.clients.0.is_empty() || !group.users.is_empty(),
                "group \"{name}\" needs `clients` or `users`"
            );
            self.validate_entries(&format!("group \"{name}\""), group.lists.as_deref())?;
        }
        self.validate_entries("`lists`", self.settings.lists.as_deref())
    }

    fn validate_entries(&self, owner: &str, entries: Option<&[String]>) -> Result<()> {
        let is_unknown = |entry: &&String| !self.lists.iter().any(|list| list.is_named_by(entry));
        let Some(unknown) = entries.unwrap_or_default().iter().find(is_unknown) else { return Ok(()) };
        if let Some((name, category)) = unknown.split_once('/')
            && self.lists.iter().any(|list| list.name == name)
        {
            bail!("{owner} names \"{unknown}\", but the `categories` of list \"{name}\" do not have \"{category}\"");
        }
        let known: Vec<_> = self.lists.iter().map(|list| list.name.as_str()).collect();
        bail!("{owner} names the list \"{unknown}\", but the lists are: {}", known.join(", "))
    }

    fn group_entries(&self) -> impl Iterator<Item = &String> {
        self.settings.groups.iter().flat_map(|group| group.lists.iter().flatten())
    }
}
