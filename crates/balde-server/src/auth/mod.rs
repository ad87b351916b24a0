//! Who a client is, and what it may do.

mod roles;
mod scram;
mod users;

use std::sync::Arc;

use balde_query::{Code, Result, ensure, fail};

pub use self::roles::{Action, Resource, Role};
pub use self::scram::{Conversation, Credential, Mechanism};
pub use self::users::{Changing, User, UserName, Users};

#[derive(Clone)]
pub enum Rights {
    /// The server asks for no logins.
    Everything,
    Nobody,
    /// A client on the server's own machine, while there is no user yet.
    FirstUser,
    Of(Arc<User>),
}

impl Rights {
    pub fn allows(&self, action: Action, resource: Resource) -> bool {
        match self {
            Rights::Everything => true,
            Rights::Nobody => false,
            Rights::FirstUser => matches!(
                (action, resource),
                (Action::CreateUser, Resource::Database("admin"))
                    | (Action::GrantRole, Resource::Database(_))
            ),
            Rights::Of(user) => user.roles.iter().any(|role| role.allows(action, resource)),
        }
    }

    pub fn require(&self, action: Action, resource: Resource) -> Result<()> {
        if let Resource::Collection(name) = resource {
            ensure!(
                action.only_reads() || !name.holds_logins() && !name.is_temporary(),
                Code::UNAUTHORIZED,
                "not authorized to change {name}, which the server keeps itself"
            );
        }
        match self {
            _ if self.allows(action, resource) => Ok(()),
            Rights::Of(user) => fail!(
                Code::UNAUTHORIZED,
                "{} is not authorized: it needs a role with '{}' on {resource}",
                user.name,
                action.name()
            ),
            _ => self.require_login(),
        }
    }

    pub fn require_login(&self) -> Result<()> {
        ensure!(
            matches!(self, Rights::Everything | Rights::Of(_)),
            Code::UNAUTHORIZED,
            "not authorized: this command requires authentication"
        );
        Ok(())
    }

    /// Whether there is anything at all that may be done in the database.
    pub fn reaches(&self, database: &str) -> bool {
        match self {
            Rights::Of(user) => user.roles.iter().any(|role| role.reaches(database)),
            _ => matches!(self, Rights::Everything),
        }
    }

    /// What tells the user's cursors, sessions and operations from those of others.
    pub fn owner(&self) -> Owner {
        if let Rights::Of(user) = self { Some(user.id) } else { None }
    }
}

pub type Owner = Option<[u8; 16]>;
