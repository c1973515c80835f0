//! Addresses that a name alone does not grant, because whoever controls the name could point it at
//! this machine, its network or its cloud's metadata service.

use std::net::{IpAddr, Ipv4Addr};

/// What sort of address this is, unless it is an ordinary one on the internet.
pub(super) fn sort_of(address: IpAddr) -> Option<&'static str> {
    let address = match address.to_canonical() {
        IpAddr::V4(address) => return sort_of_v4(address),
        IpAddr::V6(address) => address,
    };
    let embedded = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low));
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Some("loopback"),
        [0xfe80..=0xfebf, ..] => Some("link-local"),
        // NAT64 and 6to4 deliver to the IPv4 address within.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            sort_of_v4(embedded(high, low))
        }
        // Teredo does too, but hides it.
        [0x2001, 0, ..] => Some("private"),
        [0x2000..=0x3fff, ..] => None,
        _ => Some("private"),
    }
}

fn sort_of_v4(address: Ipv4Addr) -> Option<&'static str> {
    match address.octets() {
        [0 | 127, ..] => Some("loopback"),
        [169, 254, ..] => Some("link-local"),
        [10, ..] | [172, 16..=31, ..] | [192, 168, ..] => Some("private"),
        // Carrier-grade NAT, protocol assignments, benchmarking, multicast and the reserved rest.
        [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] | [224..=255, ..] => {
            Some("private")
        }
        // Azure's host agent, which has a public number but answers only inside a virtual machine.
        [168, 63, 129, 16] => Some("private"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_range_ends_where_it_should() {
        let sorts = [
            (Some("loopback"), "127.0.0.1 127.255.0.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1"),
            (Some("link-local"), "169.254.169.254 fe80::1 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::"),
            (Some("private"), "10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 100.100.100.200"),
            (Some("private"), "fd00:ec2::254 ::10.0.0.1 ff02::1 255.255.255.255 168.63.129.16"),
            (None, "172.15.255.255 172.32.0.0 100.128.0.0 192.0.2.1 2001:db8::1 64:ff9b::c000:201"),
        ];
        for (sort, addresses) in sorts {
            for address in addresses.split(' ') {
                assert_eq!(sort_of(address.parse().unwrap()), sort, "{address}");
            }
        }
    }
}
