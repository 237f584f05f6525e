//! Well-known public lists, by a short name.

pub struct Preset {
    pub name: &'static str,
    pub about: &'static str,
    pub licence: &'static str,
    pub url: &'static str,
}

const ADGUARD_DNS: &str = "https://adguardteam.github.io/AdGuardSDNSFilter/Filters/filter.txt";
const URLHAUS: &str = "https://malware-filter.gitlab.io/malware-filter/urlhaus-filter-online.txt";
const URLHAUS_TERMS: &str = "abuse.ch's terms, which may restrict commercial use: https://abuse.ch/terms-of-use/";

pub const PRESETS: [Preset; 9] = [
    Preset { name: "ads", about: "Ads and trackers; the same as adguard-dns", licence: "GPL-3.0", url: ADGUARD_DNS },
    Preset { name: "malware", about: "Malware downloads; the same as urlhaus", licence: URLHAUS_TERMS, url: URLHAUS },
    Preset {
        name: "adguard-dns",
        about: "AdGuard's DNS filter of ads and trackers",
        licence: "GPL-3.0",
        url: ADGUARD_DNS,
    },
    Preset {
        name: "hagezi-light",
        about: "HaGeZi's cautious list of ads and trackers",
        licence: "GPL-3.0",
        url: "https://cdn.jsdelivr.net/gh/hagezi/dns-blocklists@latest/adblock/light.txt",
    },
    Preset {
        name: "hagezi-pro",
        about: "HaGeZi's broader list of ads and trackers",
        licence: "GPL-3.0",
        url: "https://cdn.jsdelivr.net/gh/hagezi/dns-blocklists@latest/adblock/pro.txt",
    },
    Preset {
        name: "hagezi-threats",
        about: "HaGeZi's threat intelligence feeds, medium size",
        licence: "GPL-3.0",
        url: "https://cdn.jsdelivr.net/gh/hagezi/dns-blocklists@latest/adblock/tif.medium.txt",
    },
    Preset {
        name: "phishing",
        about: "The Block List Project's phishing domains",
        licence: "Unlicense",
        url: "https://blocklistproject.github.io/Lists/phishing.txt",
    },
    Preset {
        name: "stevenblack",
        about: "Steven Black's unified hosts file of adware and malware",
        licence: "MIT; some sources non-commercial",
        url: "https://raw.githubusercontent.com/StevenBlack/hosts/master/hosts",
    },
    Preset {
        name: "urlhaus",
        about: "Live malware URLs from URLhaus, by malware-filter",
        licence: URLHAUS_TERMS,
        url: URLHAUS,
    },
];

pub fn find(name: &str) -> anyhow::Result<&'static Preset> {
    let names = || PRESETS.map(|preset| preset.name).join(", ");
    let found = PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| anyhow::anyhow!("there is no preset named \"{name}\"; the presets are {}", names()))
}
