use gridmoot_config::units::{BadAmount, Count, Percent, Size, Span};

#[test]
fn spellings_of_a_size_agree() {
    for text in
        ["2G", "2g", "2GB", "2 GiB", "2Gi", " 2\u{a0}gb ", "2 gigabytes", "2048M", "2.0G", "2147483648B"]
    {
        assert_eq!(text.parse(), Ok(Size(2 << 30)), "{text}");
    }
}

#[test]
fn each_unit_of_size_is_1024_of_the_last() {
    for (power, unit) in ["B", "K", "M", "G", "T", "P"].into_iter().enumerate() {
        assert_eq!(format!("3{unit}").parse(), Ok(Size(3 << (10 * power))));
    }
}

#[test]
fn a_size_is_rounded_up_to_a_byte() {
    assert_eq!("0.1K".parse(), Ok(Size(103)));
}

#[test]
fn what_is_no_size_is_refused() {
    for text in ["", "G", "0G", "-1G", "1,5G", "1 5G", "4X", "4s", "infG", "NaN", "1e3M", "99999999999P"] {
        assert_eq!(text.parse::<Size>(), Err(BadAmount::Size(text.into())));
    }
}

#[test]
fn a_bare_number_is_not_guessed_at() {
    assert_eq!("512".parse::<Size>(), Err(BadAmount::SizeWithoutUnit("512".into())));
    assert_eq!("512".parse::<Span>(), Err(BadAmount::TimeWithoutUnit("512".into())));
}

fn seconds(text: &str) -> Result<u64, BadAmount> {
    text.parse().map(Span::seconds)
}

#[test]
fn spellings_of_a_time_agree() {
    for text in
        ["5400s", "90m", "90M", "90 min", "1h30m", "1H 30M", "1.5h", "1 hour 30 minutes", " 01:30:00 "]
    {
        assert_eq!(seconds(text), Ok(5400), "{text}");
    }
}

#[test]
fn clock_times_mean_what_they_do_in_slurm() {
    for (text, expected) in
        [("2:03", 123), ("48:00:00", 172_800), ("1-2", 93_600), ("1-2:03", 93_780), ("1-2:03:04", 93_784)]
    {
        assert_eq!(seconds(text), Ok(expected), "{text}");
    }
}

#[test]
fn a_time_is_rounded_up_to_a_second() {
    assert_eq!((seconds("1ms"), seconds("1001ms")), (Ok(1), Ok(2)));
}

#[test]
fn what_is_no_time_is_refused() {
    for text in ["", "0", "0s", "0:00", "-5m", "soon", "1h30", "1 30m", "1,5h", "1:2:3:4", "1-", "inf"] {
        assert_eq!(seconds(text), Err(BadAmount::Time(text.into())));
    }
}

#[test]
fn a_time_that_overflows_is_refused() {
    for text in ["18446744073709551615s 1000ms", "99999999999999999999999d", "4294967296:00:00"] {
        assert_eq!(seconds(text), Err(BadAmount::Time(text.into())));
    }
}

#[test]
fn a_percentage_is_whole_and_at_most_100() {
    for (text, expected) in
        [("0", Some(0)), ("25%", Some(25)), (" 100 % ", Some(100)), ("101", None), ("0.5", None)]
    {
        assert_eq!(text.parse().ok(), expected.map(Percent), "{text}");
    }
}

#[test]
fn a_count_is_whole_and_at_most_a_million() {
    for (text, expected) in
        [("0", Some(0)), (" 1000000", Some(1_000_000)), ("1000001", None), ("1,000", None)]
    {
        assert_eq!(text.parse().ok(), expected.map(Count), "{text}");
    }
}
