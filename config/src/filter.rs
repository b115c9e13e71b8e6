//! The expression of `sites --where`, such as `gpus >= 4 and (gpu = a100 or gpu = h100)`.

use gridmoot_protocol::{
    filter::{
        ALTERNATIVES_MAX, AllOf, CONDITIONS_MAX, Condition, DERIVED, FEATURE, FREE_MEMORY, Filter, GPU,
        GPU_MEMORY, LEND, MAX_TIME, SCRATCH, SOFTWARE, Test, WORDS,
    },
    resources::{CPUS, GPUS, MEMORY},
};
use winnow::{
    LocatingSlice, Parser,
    ascii::multispace0,
    combinator::{alt, delimited, preceded, repeat, terminated},
    error::EmptyError,
    token::{take_till, take_while},
};

use crate::units::{Percent, Size, Span};

const BYTES_MAX: usize = 4096;
const DEPTH_MAX: usize = 16;
const COMPARISONS: [&str; 7] = ["<=", ">=", "!=", "==", "<", ">", "="];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("at character {column}: {cause}")]
pub struct BadFilter {
    pub column: usize,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Token<'a> {
    Sign(&'a str),
    Word(&'a str),
    Quoted(&'a str),
}

pub fn parse(text: &str) -> Result<Filter, BadFilter> {
    let mut reader = Reader { text, tokens: Vec::new(), next: 0 };
    if text.len() > BYTES_MAX {
        return Err(reader.error_at(0, format!("an expression has at most {BYTES_MAX} bytes")));
    }
    let spaced = preceded(multispace0, token.with_span().map(|(token, span)| (token, span.start)));
    reader.tokens =
        terminated(repeat(0.., spaced), multispace0).parse(LocatingSlice::new(text)).map_err(|error| {
            let rest = text[error.offset()..].trim_start();
            let cause = if rest.starts_with(['"', '\'']) {
                "this quote is never closed"
            } else {
                "this sign means nothing here"
            };
            reader.error_at(text.len() - rest.len(), cause.to_owned())
        })?;
    let filter = reader.either(false, 0)?;
    match reader.peek() {
        None => Ok(filter),
        Some(_) => Err(reader.error("expected `and` or `or`; a value with spaces needs quotes")),
    }
}

/// Whether gridmoot gives this name a meaning. Any other is a resource or attribute that a site has defined.
pub fn is_built_in(name: &str) -> bool {
    is_amount(name) || WORDS.contains(&name)
}

fn is_amount(name: &str) -> bool {
    [CPUS, GPUS, MEMORY].contains(&name) || DERIVED.contains(&name)
}

fn token<'a>(input: &mut LocatingSlice<&'a str>) -> Result<Token<'a>, EmptyError> {
    let quoted = |quote: char| delimited(quote, take_till(0.., quote), quote).map(Token::Quoted);
    alt((
        alt((alt(COMPARISONS), alt(["&&", "||", "!", "(", ")", ","]))).map(Token::Sign),
        quoted('"'),
        quoted('\''),
        take_while(1.., |c: char| c.is_alphanumeric() || "._+-/@:%".contains(c)).map(Token::Word),
    ))
    .parse_next(input)
}

/// Negation is carried down to the conditions, so that the result is flat.
struct Reader<'a> {
    text: &'a str,
    tokens: Vec<(Token<'a>, usize)>,
    next: usize,
}

impl<'a> Reader<'a> {
    fn either(&mut self, negated: bool, depth: usize) -> Result<Filter, BadFilter> {
        let mut filter = self.both(negated, depth)?;
        while self.take(&["or", "||"]) {
            let other = self.both(negated, depth)?;
            filter = self.join(filter, other, negated)?;
        }
        Ok(filter)
    }

    fn both(&mut self, negated: bool, depth: usize) -> Result<Filter, BadFilter> {
        let mut filter = self.term(negated, depth)?;
        while self.take(&["and", "&&", ","]) {
            let other = self.term(negated, depth)?;
            filter = self.join(filter, other, !negated)?;
        }
        Ok(filter)
    }

    fn term(&mut self, negated: bool, depth: usize) -> Result<Filter, BadFilter> {
        if depth > DEPTH_MAX {
            return Err(self.error(&format!("an expression nests at most {DEPTH_MAX} deep")));
        }
        if self.take(&["not", "!"]) {
            return self.term(!negated, depth + 1);
        }
        if self.take(&["("]) {
            let inner = self.either(negated, depth + 1)?;
            return if self.take(&[")"]) { Ok(inner) } else { Err(self.error("expected `)`")) };
        }
        let mut condition = self.condition()?;
        condition.negated ^= negated;
        Ok(Filter(vec![AllOf(vec![condition])]))
    }

    fn condition(&mut self) -> Result<Condition, BadFilter> {
        let Some(Token::Word(name)) = self.peek() else {
            return Err(self.error("expected a condition, such as `cpus >= 16`"));
        };
        self.next += 1;
        let sign = match self.peek() {
            Some(Token::Sign(sign)) if COMPARISONS.contains(&sign) => sign,
            _ => return Err(self.error(&format!("expected one of = != < <= > >= after {name}"))),
        };
        self.next += 1;
        let (value, is_quoted) = match self.peek() {
            Some(Token::Word(value)) => (value, false),
            Some(Token::Quoted(value)) if !value.trim().is_empty() => (value, true),
            _ => return Err(self.error(&format!("expected a value after {sign}"))),
        };
        let start = self.offset();
        self.next += 1;
        let (name, mut value) = (usual_name(name), value.to_owned());
        // As in `memory >= 64 GB`.
        if let Some(Token::Word(unit)) = self.peek()
            && is_amount(&name)
            && amount(&name, &format!("{value}{unit}")).is_ok()
            && unit.starts_with(|c: char| !c.is_numeric())
        {
            (value, self.next) = (value + unit, self.next + 1);
        }
        compare(name, sign, &value, is_quoted).map_err(|cause| self.error_at(start, cause))
    }

    fn join(
        &self,
        Filter(mut left): Filter,
        Filter(right): Filter,
        needs_both: bool,
    ) -> Result<Filter, BadFilter> {
        if needs_both {
            let with = |one: &AllOf| {
                Vec::from_iter(right.iter().map(|other| AllOf([&one.0[..], &other.0].concat())))
            };
            left = left.iter().flat_map(with).take(ALTERNATIVES_MAX + 1).collect();
        } else {
            left.extend(right);
        }
        if left.len() > ALTERNATIVES_MAX || left.iter().any(|AllOf(all)| all.len() > CONDITIONS_MAX) {
            return Err(self.error(&format!(
                "multiplied out, an expression has at most {ALTERNATIVES_MAX} alternatives of {CONDITIONS_MAX} conditions"
            )));
        }
        Ok(Filter(left))
    }

    fn peek(&self) -> Option<Token<'a>> {
        self.tokens.get(self.next).map(|(token, _)| *token)
    }

    fn take(&mut self, spellings: &[&str]) -> bool {
        let is_one = |text: &str| spellings.iter().any(|spelling| spelling.eq_ignore_ascii_case(text));
        let found = matches!(self.peek(), Some(Token::Sign(text) | Token::Word(text)) if is_one(text));
        self.next += usize::from(found);
        found
    }

    fn offset(&self) -> usize {
        self.tokens.get(self.next).map_or(self.text.len(), |(_, offset)| *offset)
    }

    fn error(&self, cause: &str) -> BadFilter {
        self.error_at(self.offset(), cause.to_owned())
    }

    fn error_at(&self, offset: usize, cause: String) -> BadFilter {
        BadFilter { column: self.text[..offset].chars().count() + 1, cause }
    }
}

/// The names that the options of `submit` and the site file have for the same things count too.
fn usual_name(name: &str) -> String {
    let name = name.to_lowercase();
    let usual = match name.replace('-', "_").as_str() {
        "gpu_model" | "gpu_vendor" => GPU,
        "features" => FEATURE,
        "module" | "modules" | "needs" => SOFTWARE,
        "mem" => MEMORY,
        "time" => MAX_TIME,
        known if is_built_in(known) => return known.to_owned(),
        _ => return name,
    };
    usual.to_owned()
}

fn compare(name: String, sign: &str, value: &str, is_quoted: bool) -> Result<Condition, String> {
    let (negated, is_equality) = (sign == "!=", sign.ends_with('=') && !sign.starts_with(['<', '>']));
    let is_word = WORDS.contains(&name.as_str())
        || (!is_amount(&name) && is_equality && (is_quoted || amount(&name, value).is_err()));
    if is_word {
        return match is_equality {
            true => Ok(Condition { negated, ..Condition::is(&name, value.trim()) }),
            false if name == GPU => Err("gpu names a model: the number of GPUs is `gpus`".to_owned()),
            false => Err(format!("{name} is a name, and is compared only with = and !=")),
        };
    }
    let amount = amount(&name, value)?;
    let ((least, most), negated) = match sign {
        ">=" | "<" => ((amount, u64::MAX), sign == "<"),
        "<=" | ">" => ((0, amount), sign == ">"),
        _ => ((amount, amount), negated),
    };
    Ok(Condition { name, test: Test::Within { least, most }, negated })
}

fn amount(name: &str, text: &str) -> Result<u64, String> {
    let amount = match name {
        _ if text.trim() == "0" => Ok(0),
        MEMORY | FREE_MEMORY | GPU_MEMORY | SCRATCH => text.parse().map(|Size(bytes)| bytes),
        MAX_TIME => text.parse().map(Span::seconds),
        LEND => text.parse().map(|Percent(percent)| percent.into()),
        _ => return text.trim().parse().map_err(|_| format!("{text:?} is not a whole number")),
    };
    amount.map_err(|error| error.to_string())
}
