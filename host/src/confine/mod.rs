//! What holds children in: Landlock for paths, a seccomp filter for the rest, a broker for the calls
//! that a filter cannot judge and, where the kernel allows it, a private view of the machine.
//!
//! Each module here uses only those before it in this list: `sys`, `support`, `scratch`, `memfds`, `ownership`,
//! `seccomp`, `landlock`, `provided`, `folders`, `view`, `family`, `jail`, `broker`.

mod broker;
mod family;
mod folders;
mod jail;
mod landlock;
mod memfds;
mod ownership;
mod provided;
mod scratch;
mod seccomp;
mod support;
mod sys;
mod view;

pub use support::{ChildTrial, Confinement};

pub(crate) use self::landlock::Standing;
pub(crate) use broker::{
    Answer, Broker, BrokeredJail, Connector, Extras, Found, Handler, PathArgument, PathCall,
    Syscall,
};
pub(crate) use folders::PrivateFolders;
pub(crate) use ownership::grant_closed_to_root;
pub(crate) use provided::ProvidedFile;
pub(crate) use scratch::Scratch;
pub(crate) use seccomp::filter::{Filter, Profile, Wanted};
pub(crate) use sys::companion::Companion;
pub(crate) use sys::kernel::{drop_privileges, restrict_self};
pub(crate) use sys::procfs::{ProcessFolder, Stat};
pub(crate) use sys::raw;
pub(crate) use sys::reap::{Reaped, Spent, reap};
pub(crate) use sys::resident::Resident;
pub(crate) use view::View;
pub(crate) use view::gateway::{RESOLVER, STAND_IN_PREFIX, ViewSockets};

pub(crate) type Families = family::Families<BrokeredJail>;
pub(crate) type Enrolled = family::Enrolled<BrokeredJail>;
