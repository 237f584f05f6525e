//! The few kinds of nftables rule that `capture` needs, as `nft` writes them and as the kernel takes them.
//! The attributes' numbers are those of linux/netfilter/nf_tables.h, with their names beside them.

use std::{fmt, io};

use super::netlink::{Attributes, Batch, LOOPBACK_INDEX};

const REGISTER: i32 = libc::NFT_REG_1;
/// In a connection's status and state, as linux/netfilter/nf_conntrack_common.h has them.
const STATUS_DESTINATION_NAT: u32 = 1 << 5;
const STATE_INVALID: u32 = 1;
const DIRECTION_REPLY: u8 = 1;
const FIB_ADDRESS_TYPE: i32 = 3;
const FIB_OF_DESTINATION: i32 = 1 << 1;

/// For IPv4 and IPv6 alike.
pub struct Table {
    pub name: &'static str,
    pub chains: Vec<Chain>,
}

pub struct Chain {
    pub name: &'static str,
    /// `nat` or `filter`.
    pub kind: &'static str,
    pub hook: Hook,
    pub priority: i32,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Copy)]
pub enum Hook {
    Prerouting = libc::NF_INET_PRE_ROUTING as isize,
    Forward = libc::NF_INET_FORWARD as isize,
    Output = libc::NF_INET_LOCAL_OUT as isize,
}

pub type Rule = Vec<Statement>;

#[derive(Clone)]
pub enum Statement {
    FromUser(u32),
    /// The packet is from a program, and not from the kernel itself or a socket that has been closed.
    FromAnyUser,
    FromInterface(String),
    ToLoopback,
    ToThisMachine,
    Tcp,
    Udp,
    ToPort(u16),
    IsReply,
    IsRedirected,
    IsInvalid,
    Accept,
    Drop,
    Reject,
    Redirect(u16),
}

/// One step of a rule in the kernel: its name and its attributes.
type Expression = (&'static str, Attributes);

fn attributes() -> Attributes {
    Attributes::default()
}

fn value(bytes: &[u8]) -> Attributes {
    attributes().bytes(1, bytes) // DATA_VALUE
}

/// `name` is `meta` or `ct`.
fn load(name: &'static str, key: i32) -> Expression {
    (name, attributes().number(1, REGISTER).number(2, key)) // DREG, KEY
}

fn compare(operator: i32, bytes: &[u8]) -> Expression {
    ("cmp", attributes().number(1, REGISTER).number(2, operator).nested(3, value(bytes))) // SREG, OP, DATA
}

fn equals(loaded: Expression, bytes: &[u8]) -> Vec<Expression> {
    vec![loaded, compare(libc::NFT_CMP_EQ, bytes)]
}

fn has_bit(loaded: Expression, bit: u32) -> Vec<Expression> {
    let registers = attributes().number(1, REGISTER).number(2, REGISTER); // SREG, DREG
    let mask = registers.number(3, 4).nested(4, value(&bit.to_ne_bytes())).nested(5, value(&[0; 4])); // LEN, MASK, XOR
    vec![loaded, ("bitwise", mask), compare(libc::NFT_CMP_NEQ, &[0; 4])]
}

fn set(register: i32, data: Attributes) -> Expression {
    ("immediate", attributes().number(1, register).nested(2, data)) // DREG, DATA
}

fn verdict(code: i32) -> Vec<Expression> {
    vec![set(libc::NFT_REG_VERDICT, attributes().nested(2, attributes().number(1, code)))] // DATA_VERDICT, CODE
}

impl Statement {
    fn expressions(&self) -> Vec<Expression> {
        match self {
            Self::FromUser(user) => equals(load("meta", libc::NFT_META_SKUID), &user.to_ne_bytes()),
            // Loading fails where there is no user, which ends the rule.
            Self::FromAnyUser => vec![load("meta", libc::NFT_META_SKUID), compare(libc::NFT_CMP_GTE, &[0; 4])],
            Self::FromInterface(name) => {
                let mut padded = name.clone().into_bytes();
                padded.resize(libc::IFNAMSIZ, 0);
                equals(load("meta", libc::NFT_META_IIFNAME), &padded)
            }
            Self::ToLoopback => equals(load("meta", libc::NFT_META_OIF), &LOOPBACK_INDEX.to_ne_bytes()),
            Self::ToThisMachine => {
                // DREG, RESULT, FLAGS
                let lookup = attributes().number(1, REGISTER).number(2, FIB_ADDRESS_TYPE).number(3, FIB_OF_DESTINATION);
                equals(("fib", lookup), &u32::from(libc::RTN_LOCAL).to_ne_bytes())
            }
            Self::Tcp => equals(load("meta", libc::NFT_META_L4PROTO), &[libc::IPPROTO_TCP as u8]),
            Self::Udp => equals(load("meta", libc::NFT_META_L4PROTO), &[libc::IPPROTO_UDP as u8]),
            Self::ToPort(port) => {
                let header = attributes().number(1, REGISTER).number(2, libc::NFT_PAYLOAD_TRANSPORT_HEADER); // DREG, BASE
                equals(("payload", header.number(3, 2).number(4, 2)), &port.to_be_bytes()) // OFFSET, LEN
            }
            Self::IsReply => equals(load("ct", libc::NFT_CT_DIRECTION), &[DIRECTION_REPLY]),
            Self::IsRedirected => has_bit(load("ct", libc::NFT_CT_STATUS), STATUS_DESTINATION_NAT),
            Self::IsInvalid => has_bit(load("ct", libc::NFT_CT_STATE), STATE_INVALID),
            Self::Accept => verdict(libc::NF_ACCEPT),
            Self::Drop => verdict(libc::NF_DROP),
            Self::Reject => {
                let kind = attributes().number(1, libc::NFT_REJECT_ICMPX_UNREACH); // TYPE
                vec![("reject", kind.bytes(2, &[libc::NFT_REJECT_ICMPX_PORT_UNREACH as u8]))] // ICMP_CODE
            }
            Self::Redirect(port) => {
                vec![set(REGISTER, value(&port.to_be_bytes())), ("redir", attributes().number(1, REGISTER))] // PROTO_MIN
            }
        }
    }
}

/// Changes that the kernel makes all at once, or not at all.
pub struct Transaction(Batch);

impl Transaction {
    pub fn begin() -> Self {
        let mut transaction = Self(Batch::default());
        transaction.mark(libc::NFNL_MSG_BATCH_BEGIN);
        transaction
    }

    /// It is made first, so that there is one to remove.
    pub fn remove(&mut self, table: &str) {
        self.push(libc::NFT_MSG_NEWTABLE, libc::NLM_F_CREATE, attributes().text(1, table)); // NAME
        self.push(libc::NFT_MSG_DELTABLE, 0, attributes().text(1, table));
    }

    pub fn replace(&mut self, table: &Table) {
        self.remove(table.name);
        let in_table = || attributes().text(1, table.name); // NAME, or TABLE
        self.push(libc::NFT_MSG_NEWTABLE, libc::NLM_F_CREATE, in_table());
        for chain in &table.chains {
            let hook = attributes().number(1, chain.hook as i32).number(2, chain.priority); // HOOKNUM, PRIORITY
            let described = in_table().text(3, chain.name).nested(4, hook).text(7, chain.kind); // NAME, HOOK, TYPE
            self.push(libc::NFT_MSG_NEWCHAIN, libc::NLM_F_CREATE, described);
            for rule in &chain.rules {
                let mut list = attributes();
                for (name, data) in rule.iter().flat_map(Statement::expressions) {
                    list = list.nested(1, attributes().text(1, name).nested(2, data)); // LIST_ELEM; NAME, DATA
                }
                let described = in_table().text(2, chain.name).nested(4, list); // CHAIN, EXPRESSIONS
                self.push(libc::NFT_MSG_NEWRULE, libc::NLM_F_CREATE | libc::NLM_F_APPEND, described);
            }
        }
    }

    pub fn commit(mut self) -> io::Result<()> {
        self.mark(libc::NFNL_MSG_BATCH_END);
        self.0.send(Some(rustix::net::netlink::NETFILTER))
    }

    fn mark(&mut self, kind: i32) {
        self.0.push(kind as u16, 0, &[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8], attributes());
    }

    fn push(&mut self, kind: i32, flags: i32, attributes: Attributes) {
        let kind = libc::NFNL_SUBSYS_NFTABLES << 8 | kind;
        self.0.push(kind as u16, flags, &[libc::NFPROTO_INET as u8, 0, 0, 0], attributes);
    }
}

/// A script for `nft -f`, which does what [`Transaction::replace`] does.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "table inet {0}\ndelete table inet {0}\ntable inet {0} {{", self.name)?;
        for Chain { name, kind, hook, priority, rules } in &self.chains {
            let hook = match hook {
                Hook::Prerouting => "prerouting",
                Hook::Forward => "forward",
                Hook::Output => "output",
            };
            writeln!(f, "  chain {name} {{\n    type {kind} hook {hook} priority {priority};")?;
            for rule in rules {
                writeln!(f, "    {}", rule.iter().map(Statement::to_string).collect::<Vec<_>>().join(" "))?;
            }
            writeln!(f, "  }}")?;
        }
        writeln!(f, "}}")
    }
}

impl fmt::Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FromUser(user) => write!(f, "meta skuid {user}"),
            Self::FromAnyUser => f.write_str("meta skuid >= 0"),
            Self::FromInterface(name) => write!(f, "iifname \"{name}\""),
            Self::ToLoopback => f.write_str("oif \"lo\""),
            Self::ToThisMachine => f.write_str("fib daddr type local"),
            Self::Tcp => f.write_str("meta l4proto tcp"),
            Self::Udp => f.write_str("meta l4proto udp"),
            Self::ToPort(port) => write!(f, "th dport {port}"),
            Self::IsReply => f.write_str("ct direction reply"),
            Self::IsRedirected => f.write_str("ct status dnat"),
            Self::IsInvalid => f.write_str("ct state invalid"),
            Self::Accept => f.write_str("accept"),
            Self::Drop => f.write_str("drop"),
            Self::Reject => f.write_str("reject"),
            Self::Redirect(port) => write!(f, "redirect to :{port}"),
        }
    }
}
