//! The kernel's two notations for a set of CPUs. Both parse to ascending ids, or to none if they are
//! malformed or empty.

/// Eight times what Linux supports, and small enough that a hostile range costs little.
const MAX_CPUS: u32 = 1 << 16;

pub fn parse_id(text: &str) -> Option<u32> {
    text.trim().parse().ok().filter(|&id| id < MAX_CPUS)
}

/// As in `0-3,8`.
pub fn parse_list(text: &str) -> Option<Vec<u32>> {
    let mut ranges = text
        .split(',')
        .map(|item| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            Some((parse_id(first)?, parse_id(last)?)).filter(|(first, last)| first <= last)
        })
        .collect::<Option<Vec<_>>>()?;
    ranges.sort_unstable();
    let mut ids: Vec<u32> = Vec::new();
    for (first, last) in ranges {
        let unseen = ids.last().map_or(first, |&highest| first.max(highest + 1));
        ids.extend(unseen..=last);
    }
    Some(ids)
}

/// As in `00000001,0000000f`: words of 32 bits, the highest first.
pub fn parse_mask(text: &str) -> Option<Vec<u32>> {
    let mut ids = Vec::new();
    for (nibble, digit) in text.chars().rev().filter(|&c| c != ',').enumerate() {
        let bits = digit.to_digit(16)?;
        let first = u32::try_from(nibble * 4).ok().filter(|&first| first < MAX_CPUS)?;
        ids.extend((0..4).filter(|bit| bits >> bit & 1 == 1).map(|bit| first + bit));
    }
    Some(ids).filter(|ids| !ids.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_notations_give_ascending_ids() {
        assert_eq!(parse_list("8,0-2,1-3"), Some(vec![0, 1, 2, 3, 8]));
        assert_eq!(parse_mask("1,0000000a"), Some(vec![1, 3, 32]));
    }

    #[test]
    fn nonsense_is_absent() {
        for text in ["", "3-1", "0-", "-1", "0-4294967295", "1,,2", "x"] {
            assert_eq!(parse_list(text), None, "{text}");
        }
        assert_eq!(parse_mask("00,00"), None);
        assert_eq!(parse_mask("0g"), None);
    }
}
