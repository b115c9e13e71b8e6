//! Slurm's way of naming many machines at once: `login,rack[1-2]n[01-04,09]`.

/// Beyond the largest cluster, so that a misread range cannot fill the memory.
const NAMES_MAX: usize = 1 << 17;

pub fn expand(list: &str) -> Option<Vec<String>> {
    let (mut names, mut in_brackets) = (Vec::new(), false);
    let ends_item = |letter| {
        in_brackets = letter == '[' || (in_brackets && letter != ']');
        letter == ',' && !in_brackets
    };
    for item in list.split(ends_item).filter(|item| !item.is_empty()) {
        expand_into(&mut names, "", item)?;
    }
    Some(names)
}

fn expand_into(names: &mut Vec<String>, stem: &str, rest: &str) -> Option<()> {
    let Some((before, rest)) = rest.split_once('[') else {
        return (names.len() < NAMES_MAX).then(|| names.push(format!("{stem}{rest}")));
    };
    let (ranges, after) = rest.split_once(']')?;
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        for number in first.parse::<u64>().ok()?..=last.parse().ok()? {
            expand_into(names, &format!("{stem}{before}{number:00$}", first.len()), after)?;
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_zeros_and_multiply() {
        let names = expand("login,r[1-2]n[09-10,7]").unwrap();
        assert_eq!(names, ["login", "r1n09", "r1n10", "r1n7", "r2n09", "r2n10", "r2n7"]);
        assert_eq!(["n[1-", "n[a]", "n[0-99999999999]"].map(expand), [None, None, None]);
    }
}
