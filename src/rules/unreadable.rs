/// Why a whole file cannot be read as a list.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is a binary file, not a text list")]
    Binary,
    #[error("it is an HTML or XML page, not a list; use the address of the raw file")]
    Html,
    #[error("its format is not recognised: it looks like {0}")]
    Unfit(&'static str),
    #[error(
        "it has both a part to allow and a part to block; save each as a list of its own, with its `action`, or set `format` to take it all"
    )]
    MixedSections,
    #[error("it is not valid JSON: {0}")]
    InvalidJson(String),
    #[error("it is JSON, and none of its fields holds hosts or URLs")]
    OtherJson,
    #[error("it is JSON, and not plainly a feed; if it is one, set `field` to the one with the rules, such as {0}")]
    UnclearField(String),
    #[error("it is JSON, and has no field named \"{0}\"")]
    NoSuchField(String),
    #[error("columns {0} and {1} both hold hosts or URLs; choose one with `column = {0}`")]
    SeveralColumns(usize, usize),
    #[error(
        "column {flags} says yes for some rows and no for others, which may mean that only some are rules; \
         head it `block`, `allow` or `enabled`, or set `column = {rules}` to take every row"
    )]
    UnexplainedFlags { flags: usize, rules: usize },
    #[error("with a column \"{heading}\", it looks like a log or an export; if it is a list, set `column = {rules}`")]
    ForeignColumn { heading: String, rules: usize },
    #[error(
        "its field \"{flags}\" says yes for some records and no for others; set `field = \"{rules}\"` to take them all"
    )]
    UnexplainedField { flags: String, rules: String },
    #[error("the '{0}' on every line may separate columns or be part of the URLs; set format = \"csv\" or \"urls\"")]
    UrlsOrColumns(char),
    #[error("it has no column named \"{0}\" that holds hosts or URLs")]
    NoSuchColumn(String),
    #[error("none of its columns holds hosts or URLs")]
    NoRuleColumn,
    #[error("a quoted cell is never closed")]
    OpenQuote,
}
