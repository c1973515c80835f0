//! The text of `https_proxy` and `no_proxy`, as curl and most other programs read it.

use super::endpoint::WebOrigin;
use super::host::{Destination, Scope};
use super::requests::decode;

const FORM: &str = "write it as http://HOST:PORT, or as http://USER:PASSWORD@HOST:PORT";

/// It has no `Debug`, which would show the password.
pub struct ProxyUrl {
    pub origin: WebOrigin,
    /// `USER:PASSWORD`, with escapes decoded.
    pub credentials: Option<String>,
}

impl ProxyUrl {
    /// An error never quotes the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
        if !["http", "https"].iter().any(|known| known.eq_ignore_ascii_case(scheme)) {
            return Err("only http:// and https:// proxies can be used");
        }
        let (user, place) = rest.rsplit_once('@').map_or((None, rest), |it| (Some(it.0), it.1));
        let Ok((origin, "" | "/")) = WebOrigin::split_url(&format!("{scheme}://{place}")) else {
            return Err(FORM);
        };
        let credentials = user.map(|user| {
            let plain = decode(user).ok_or("in a password, write % as %25");
            plain.map(|plain| if user.contains(':') { plain } else { plain + ":" })
        });
        Ok(Self { origin, credentials: credentials.transpose()? })
    }
}

/// The destinations that are reached without the proxy.
#[derive(Default)]
pub struct NoProxy {
    is_everything: bool,
    scopes: Vec<Scope>,
}

impl NoProxy {
    /// A name covers itself and the names beneath it. Other programs have further forms, so an entry
    /// that is not understood is passed over, and its host is then reached through the proxy.
    pub fn parse(list: &str) -> Self {
        let entries = || list.split(|c: char| c == ',' || c.is_whitespace());
        let bare = entries().map(|entry| entry.trim_start_matches("*.").trim_start_matches('.'));
        let scopes = bare.flat_map(|it| [Scope::parse(it), Scope::parse(&format!("*.{it}"))]);
        Self { is_everything: entries().any(|it| it == "*"), scopes: scopes.flatten().collect() }
    }

    /// A destination with no port is covered only by an entry for all ports.
    pub fn covers(&self, destination: &Destination) -> bool {
        let fits = |scope: &Scope| {
            scope.covers(destination) && (destination.port.is_some() || scope.port.is_none())
        };
        self.is_everything || self.scopes.iter().any(fits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_covers_names_beneath_an_entry_and_ranges() {
        let list = NoProxy::parse("a.test, .b.test,*.c.test:80 10.0.0.0/8,::1,<local>,");
        let covers = |text: &str| list.covers(&Destination::parse(text).unwrap());
        assert!("a.test x.A.test:1 b.test:1 x.c.test:80 10.1.2.3:4 [::1]:1".split(' ').all(covers));
        assert!(!"xa.test:1 test x.c.test:81 x.c.test 11.0.0.1:1".split(' ').any(covers));
    }
}
