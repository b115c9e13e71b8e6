//! The grammar that Globus RSL and ARC's xRSL share.

use winnow::{
    LocatingSlice, ModalResult, Parser,
    combinator::{alt, cut_err, delimited, eof, fail, opt, preceded, repeat, terminated},
    error::StrContext,
    token::{any, one_of, take_till, take_until, take_while},
};

use crate::source::{FileError, Source};

const DEPTH_MAX: usize = 16;

type Input<'a> = LocatingSlice<&'a str>;

pub enum Clause {
    Relation(Relation),
    /// Joined by `&` (all), `|` (any) or `+` (several jobs).
    Group {
        offset: usize,
        joint: char,
        clauses: Vec<Clause>,
    },
}

pub struct Relation {
    pub offset: usize,
    pub text: String,
    /// In lower case, and without underscores, as neither counts.
    pub name: String,
    pub is_equality: bool,
    pub values: Vec<Value>,
}

pub enum Value {
    Word(Vec<Part>),
    List(Vec<Value>),
}

pub enum Part {
    Text(String),
    Variable(String),
}

pub fn parse(source: &Source) -> Result<Clause, FileError> {
    let end = cut_err(eof).context(StrContext::Label("expected ( to start an attribute"));
    delimited(gap, |input: &mut Input| group(input, 0), end).parse(LocatingSlice::new(source.text())).map_err(
        |error| {
            let fault = match error.inner().context().next() {
                Some(StrContext::Label(fault)) => fault,
                _ => "expected an attribute, such as (executable = /bin/date)",
            };
            let at = error.offset().min(source.text().trim_end().len());
            let found = source.text()[at..].chars().next().map_or("the end".to_owned(), |c| format!("{c:?}"));
            source.error(Some(at..at), format!("{fault}, but found {found}"))
        },
    )
}

fn group(input: &mut Input, depth: usize) -> ModalResult<Clause> {
    check_depth(input, depth)?;
    let (joint, span) = terminated(opt(one_of(['&', '|', '+'])), gap).with_span().parse_next(input)?;
    let clause = |input: &mut Input| {
        let inner =
            alt((|input: &mut Input| relation(input, depth), |input: &mut Input| group(input, depth + 1)));
        delimited(('(', gap), cut_err(inner), close).parse_next(input)
    };
    let clauses = repeat(1.., clause).parse_next(input)?;
    Ok(Clause::Group { offset: span.start, joint: joint.unwrap_or('&'), clauses })
}

fn relation(input: &mut Input, depth: usize) -> ModalResult<Clause> {
    let name =
        alt((quoted, take_while(1.., |c: char| c.is_alphanumeric() || "_-".contains(c)).map(str::to_owned)));
    let operator = cut_err(alt(("!=", ">=", "<=", "=", "<", ">"))).context(StrContext::Label("expected ="));
    let parts = (name, delimited(gap, operator, gap), |input: &mut Input| values(input, depth));
    let (((name, operator, values), text), span) = parts.with_taken().with_span().parse_next(input)?;
    let name = name.to_lowercase().replace('_', "");
    Ok(Clause::Relation(Relation {
        offset: span.start,
        text: format!("({text})"),
        name,
        is_equality: operator == "=",
        values,
    }))
}

fn values(input: &mut Input, depth: usize) -> ModalResult<Vec<Value>> {
    check_depth(input, depth)?;
    let list = delimited(('(', gap), |input: &mut Input| values(input, depth + 1), close).map(Value::List);
    // Parts are one word if they touch, or have `#` between them.
    let word = repeat(1.., terminated(part, opt((gap, '#', gap)))).map(Value::Word);
    repeat(0.., alt((list, terminated(word, gap)))).parse_next(input)
}

fn part(input: &mut Input) -> ModalResult<Part> {
    let bare = || take_till(1.., |c: char| c.is_whitespace() || "()=<>\"'#$".contains(c)).map(str::to_owned);
    let variable = delimited(("$(", gap), alt((quoted, bare())), (gap, ')')).map(Part::Variable);
    alt((variable, quoted.map(Part::Text), bare().map(Part::Text))).parse_next(input)
}

/// In `"` or `'`, or after `^` in a character of one's choice. Doubled, the quote stands for itself.
fn quoted(input: &mut Input) -> ModalResult<String> {
    let (quote, chosen) =
        alt((one_of(['"', '\'']).map(|c| (c, false)), preceded('^', any).map(|c| (c, true))))
            .parse_next(input)?;
    let mut text = String::new();
    loop {
        let run = terminated(take_till(0.., quote), quote);
        text += cut_err(run).context(StrContext::Label("expected a closing quote")).parse_next(input)?;
        if opt(quote).parse_next(input)?.is_none() {
            break;
        }
        text.push(quote);
    }
    if chosen {
        opt('^').parse_next(input)?;
    }
    Ok(text)
}

fn close(input: &mut Input) -> ModalResult<()> {
    preceded(cut_err(')').context(StrContext::Label("expected a value or )")), gap).parse_next(input)
}

/// Space and `(* comments *)`.
fn gap(input: &mut Input) -> ModalResult<()> {
    let rest =
        cut_err((take_until(0.., "*)"), "*)")).context(StrContext::Label("expected *) to end the comment"));
    repeat(0.., alt((take_while(1.., char::is_whitespace).void(), ("(*", rest).void()))).parse_next(input)
}

fn check_depth(input: &mut Input, depth: usize) -> ModalResult<()> {
    if depth < DEPTH_MAX {
        return Ok(());
    }
    cut_err(fail)
        .context(StrContext::Label("expected parentheses that are nested less deeply"))
        .parse_next(input)
}
