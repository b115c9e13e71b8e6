use gridmoot_protocol::ids::{AttemptId, Digest, JobId, Label, SiteId, SiteName, User, UserName};
use proptest::prelude::*;

#[test]
fn only_site_names_ignore_letter_case() {
    assert_eq!(" North-1 ".parse::<SiteName>().unwrap().as_str(), "north-1");
    assert_eq!("Ada".parse::<UserName>().unwrap().as_str(), "Ada");
    assert_eq!("Short".parse::<Label>().unwrap().as_str(), "Short");
}

#[test]
fn no_name_can_pass_for_an_option_a_path_or_a_second_line() {
    for text in ["", "-rf", ".", "..", "a/b", "a b", "a\nb", "a;b", "a\0", "nörth"] {
        assert!(text.parse::<SiteName>().is_err(), "{text:?}");
        assert!(text.parse::<UserName>().is_err(), "{text:?}");
        assert!(text.parse::<Label>().is_err(), "{text:?}");
        assert!(serde_json::from_value::<Label>(text.into()).is_err(), "{text:?}");
    }
}

#[test]
fn a_name_has_at_most_63_characters() {
    assert!("a".repeat(63).parse::<SiteName>().is_ok());
    assert!("a".repeat(64).parse::<SiteName>().is_err());
}

#[test]
fn a_user_belongs_to_the_site_after_the_last_at_sign() {
    let user: User = "ada@campus.example@North".parse().unwrap();
    assert_eq!((user.name.as_str(), user.site.as_str()), ("ada@campus.example", "north"));
    assert_eq!(user.to_string().parse(), Ok(user));
}

#[test]
fn a_user_needs_both_a_name_and_a_site() {
    for text in ["ada", "ada@", "@north"] {
        assert!(text.parse::<User>().is_err(), "{text}");
    }
}

#[test]
fn a_job_id_follows_from_origin_owner_and_key() {
    let id = |site, owner: &str, key| {
        JobId::derive(SiteId([site; 32]), &format!("{owner}@north").parse().unwrap(), key)
    };
    assert_eq!(id(1, "ada", "k"), id(1, "ada", "k"));
    for other in [id(2, "ada", "k"), id(1, "bob", "k"), id(1, "ada", "l"), id(1, "ad", "ak")] {
        assert_ne!(id(1, "ada", "k"), other);
    }
}

#[test]
fn an_id_of_the_wrong_length_or_alphabet_is_refused() {
    let id = JobId([9; 10]).to_string();
    for text in ["", &id[..8], &id.repeat(2), &"u".repeat(16)] {
        assert!(text.parse::<JobId>().is_err(), "{text}");
    }
    for text in [id.clone(), format!("{id}-"), format!("{id}--1"), format!("{id}-4294967296")] {
        assert!(text.parse::<AttemptId>().is_err(), "{text}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn ids_read_back_in_either_case(job: [u8; 10], number: u32, long: [u8; 32]) {
        let attempt = AttemptId { job: JobId(job), number };
        for case in [str::to_lowercase, str::to_uppercase] {
            prop_assert_eq!(case(&attempt.to_string()).parse(), Ok(attempt));
            prop_assert_eq!(case(&SiteId(long).to_string()).parse(), Ok(SiteId(long)));
            prop_assert_eq!(case(&Digest(long).to_string()).parse(), Ok(Digest(long)));
        }
    }

    #[test]
    fn job_ids_sort_as_text_as_they_do_as_bytes(a: [u8; 10], b: [u8; 10]) {
        prop_assert_eq!(JobId(a).to_string().cmp(&JobId(b).to_string()), a.cmp(&b));
    }
}
