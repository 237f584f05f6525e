//! The rules that send TCP to a transparent listener, and let nothing else out.

use std::io;

use super::nftables::Statement::{self, *};
use super::nftables::{Chain, Hook, Rule, Table, Transaction};

const OUTGOING_TABLE: &str = "bloomgate";
const FORWARDED_TABLE: &str = "bloomgate_router";
const DNS_PORT: u16 = 53;
/// Just before the usual place for changing a destination, so that no other table does so first.
const REDIRECT_PRIORITY: i32 = -101;

pub struct Capture {
    pub traffic: Traffic,
    pub port: u16,
}

pub enum Traffic {
    /// Of this network namespace's own programs.
    Outgoing { except_users: Vec<u32> },
    /// Of the machines behind these interfaces.
    Forwarded { interfaces: Vec<String> },
}

impl Capture {
    /// It takes the place of an earlier one for the same kind of traffic, with no moment between the two.
    pub fn install(&self) -> io::Result<()> {
        let mut transaction = Transaction::begin();
        transaction.replace(&self.table());
        transaction.commit()
    }

    /// Of either kind.
    pub fn remove() -> io::Result<()> {
        let mut transaction = Transaction::begin();
        transaction.remove(OUTGOING_TABLE);
        transaction.remove(FORWARDED_TABLE);
        transaction.commit()
    }

    pub fn script(&self) -> String {
        self.table().to_string()
    }

    fn table(&self) -> Table {
        match &self.traffic {
            Traffic::Outgoing { except_users } => {
                let mut spared: Vec<_> = except_users.iter().map(|&user| vec![FromUser(user), Accept]).collect();
                spared.push(vec![ToLoopback, Accept]);
                // A redirected packet still has its first route here.
                let redirected = vec![Tcp, ToPort(self.port), IsRedirected, Accept];
                let rest = vec![redirected, vec![IsInvalid, Drop], vec![FromAnyUser, Reject]];
                let chains = vec![
                    redirect_chain(Hook::Output, [spared.clone(), self.redirect_rules()].concat()),
                    filter_chain(Hook::Output, [spared, passing_rules(), rest].concat()),
                ];
                Table { name: OUTGOING_TABLE, chains }
            }
            Traffic::Forwarded { interfaces } => {
                let redirecting = [vec![vec![ToThisMachine, Accept]], self.redirect_rules()].concat();
                let filtering = [passing_rules(), vec![vec![Reject]]].concat();
                let chains = vec![
                    redirect_chain(Hook::Prerouting, from_each(interfaces, &redirecting)),
                    filter_chain(Hook::Forward, from_each(interfaces, &filtering)),
                ];
                Table { name: FORWARDED_TABLE, chains }
            }
        }
    }

    fn redirect_rules(&self) -> Vec<Rule> {
        vec![vec![Tcp, ToPort(DNS_PORT), Accept], vec![Tcp, Redirect(self.port)]]
    }
}

fn passing_rules() -> Vec<Rule> {
    vec![vec![IsReply, Accept], vec![Udp, ToPort(DNS_PORT), Accept], vec![Tcp, ToPort(DNS_PORT), Accept]]
}

fn from_each(interfaces: &[String], rules: &[Rule]) -> Vec<Rule> {
    let from = |name: &String, rule: &[Statement]| [&[FromInterface(name.clone())], rule].concat();
    interfaces.iter().flat_map(|name| rules.iter().map(move |rule| from(name, rule))).collect()
}

fn redirect_chain(hook: Hook, rules: Vec<Rule>) -> Chain {
    Chain { name: "to_proxy", kind: "nat", hook, priority: REDIRECT_PRIORITY, rules }
}

fn filter_chain(hook: Hook, rules: Vec<Rule>) -> Chain {
    Chain { name: "nothing_else", kind: "filter", hook, priority: 0, rules }
}
