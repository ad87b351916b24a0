//! Commands that make, change and show users.

use std::sync::Arc;

use balde_engine::Namespace;
use balde_query::{Code, Options, Result, ensure, error, fail};
use balde_value::{Document, Value, doc};

use super::collections::passing;
use crate::auth::{Action, Changing, Credential, Mechanism, Resource, Rights, Role, User, UserName};
use crate::command::Command;

const BAD: Code = Code::BAD_VALUE;
const MAX_NAME_BYTES: usize = 1024;

fn named_user(command: &Command) -> Result<UserName> {
    let is_valid = |name: &&str| (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains('\0');
    let user = command.target.as_str().filter(is_valid);
    let user = user.ok_or_else(|| error!(BAD, "{} takes the name of a user", command.name))?;
    Ok(UserName { database: command.database_name.clone(), user: user.into() })
}

fn existing(command: &Command, name: &UserName) -> Result<User> {
    let user = command.server().users.get(name).map(Arc::unwrap_or_clone);
    user.ok_or_else(|| error!(Code::USER_NOT_FOUND, "the user {name} was not found"))
}

fn require_for(command: &Command, action: Action, roles: &[Role]) -> Result<()> {
    roles.iter().try_for_each(|role| command.rights.require(action, Resource::Database(&role.database)))
}

/// The distinct roles in the option, each of which the client must be allowed to `action`.
fn take_roles(command: &mut Command, action: Action) -> Result<Option<Vec<Role>>> {
    let Some(given) = command.options.array("roles")? else { return Ok(None) };
    let mut roles = Vec::new();
    for role in given {
        let role = Role::parse(&role, &command.database_name)?;
        roles.extend((!roles.contains(&role)).then_some(role));
    }
    require_for(command, action, &roles).map(|()| Some(roles))
}

/// Takes the options that `createUser` and `updateUser` share, which must be all that are left.
fn apply_options(command: &mut Command, user: &mut User) -> Result<()> {
    let roles = take_roles(command, Action::GrantRole)?;
    let options = &mut command.options;
    let (password, is_plain) = (options.string("pwd")?, options.bool("digestPassword")?.unwrap_or(true));
    let parse = |name: &Value| {
        Mechanism::parse(name.as_str().unwrap_or_default()).map_err(|cause| error!(BAD, "{}", cause.message))
    };
    let wanted = options
        .array("mechanisms")?
        .map(|names| names.iter().map(parse).collect::<Result<Vec<_>>>())
        .transpose()?;
    let is_wanted = |mechanism: &Mechanism| wanted.as_ref().is_none_or(|wanted| wanted.contains(mechanism));
    if let Some(password) = password {
        ensure!(
            is_plain || !is_wanted(&Mechanism::Sha256),
            BAD,
            "a digested password serves only SCRAM-SHA-1"
        );
        let credential = |mechanism: Mechanism| {
            let secret =
                if is_plain { mechanism.secret(&user.name.user, &password)? } else { password.to_string() };
            Ok(Credential::new(mechanism, &secret))
        };
        user.credentials =
            Mechanism::ALL.into_iter().filter(is_wanted).map(credential).collect::<Result<_>>()?;
    }
    user.credentials.retain(|credential| is_wanted(&credential.mechanism));
    let has_keys = |mechanism: &Mechanism| user.credentials.iter().any(|keys| keys.mechanism == *mechanism);
    ensure!(
        !user.credentials.is_empty() && wanted.iter().flatten().all(has_keys),
        BAD,
        "the user needs a password in 'pwd', and a mechanism"
    );
    user.custom_data = options.document("customData")?.or(user.custom_data.take());
    options.refuse(&["authenticationRestrictions"])?;
    options.finish()?;
    if let Some(roles) = roles {
        require_for(command, Action::RevokeRole, &user.roles)?;
        user.roles = roles;
    }
    Ok(())
}

/// Stores a user, or none. What an earlier one had open ends if it might no longer be allowed.
fn store(command: &Command, changing: &Changing, name: &UserName, new: Option<User>) -> Result<()> {
    let server = command.server();
    let keeps_rights = |old: &Arc<User>| {
        new.as_ref()
            .is_some_and(|new| new.id == old.id && old.roles.iter().all(|role| new.roles.contains(role)))
    };
    let loser = server.users.get(name).filter(|old| !keeps_rights(old));
    changing.set(name, new)?;
    if let Some(old) = loser {
        server.cursors.kill_where(|cursor| cursor.owner == Some(old.id));
        let own = server.operations().filter(|operation| operation.rights.owner() == Some(old.id));
        own.for_each(|operation| operation.kill());
    }
    tracing::info!(
        user = name.to_string(),
        by = command.connection.user().map(|by| by.name.to_string()),
        command = command.name.as_str(),
        "changed a user"
    );
    Ok(())
}

pub fn create(command: &mut Command) -> Result<Document> {
    let (users, mut user) = (&command.server().users, User::new(named_user(command)?));
    ensure!(!command.options.peek("roles").is_nullish(), Code::MISSING_FIELD, "createUser needs 'roles'");
    apply_options(command, &mut user)?;
    let (changing, name) = (users.change(), user.name.clone());
    if matches!(command.rights, Rights::FirstUser) && users.has_had_any() {
        Rights::Nobody.require_login()?;
    }
    ensure!(users.get(&name).is_none(), 51003, "the user {name} already exists");
    store(command, &changing, &name, Some(user)).map(|()| Document::new())
}

pub fn update_needs(command: &Command) -> Result<()> {
    let actions = [
        ("pwd", Action::ChangePassword),
        ("mechanisms", Action::ChangePassword),
        ("customData", Action::ChangeCustomData),
        ("roles", Action::RevokeRole),
    ];
    let mut given =
        actions.into_iter().filter(|(name, _)| !command.options.peek(name).is_nullish()).peekable();
    ensure!(given.peek().is_some(), BAD, "updateUser needs 'pwd', 'mechanisms', 'customData' or 'roles'");
    given.try_for_each(|(_, action)| {
        command.rights.require(action, Resource::Database(&command.database_name))
    })
}

pub fn update(command: &mut Command) -> Result<Document> {
    let (changing, name) = (command.server().users.change(), named_user(command)?);
    let mut user = existing(command, &name)?;
    apply_options(command, &mut user)?;
    store(command, &changing, &name, Some(user)).map(|()| Document::new())
}

pub fn change_roles(command: &mut Command) -> Result<Document> {
    let (name, grants) = (named_user(command)?, command.name == "grantRolesToUser");
    let roles = take_roles(command, if grants { Action::GrantRole } else { Action::RevokeRole })?;
    let roles = roles
        .filter(|roles| !roles.is_empty())
        .ok_or_else(|| error!(BAD, "{} needs some 'roles'", command.name))?;
    command.options.finish()?;
    let changing = command.server().users.change();
    let mut user = existing(command, &name)?;
    user.roles.retain(|role| !roles.contains(role));
    user.roles.extend(roles.into_iter().filter(|_| grants));
    store(command, &changing, &name, Some(user)).map(|()| Document::new())
}

pub fn drop_one(command: &mut Command) -> Result<Document> {
    command.options.finish()?;
    let (changing, name) = (command.server().users.change(), named_user(command)?);
    existing(command, &name)?;
    store(command, &changing, &name, None).map(|()| Document::new())
}

pub fn drop_all(command: &mut Command) -> Result<Document> {
    command.options.finish()?;
    let (changing, mut users) = (command.server().users.change(), command.server().users.all());
    users.retain(|user| user.name.database == command.database_name);
    users.iter().try_for_each(|user| store(command, &changing, &user.name, None))?;
    Ok(doc! {"n": users.len() as i32})
}

/// The last step of restoring users, which mongorestore has put in a collection of their own.
pub fn merge_restored(command: &mut Command) -> Result<Document> {
    command.check_admin()?;
    let mut read = |option| match command.options.string(option)?.filter(|name| !name.is_empty()) {
        Some(name) => {
            let name = Namespace::parse(&name)?;
            // Only those who may read every user's keys can bring in new ones.
            command.require(&[Action::Find], &Namespace::new("admin", "system.users")?)?;
            ensure!(name.database == "admin", BAD, "'{option}' must be in the admin database");
            command.database().documents(&name)
        }
        None => Ok(Vec::new()),
    };
    let (users, roles) = (read("tempUsersCollection")?, read("tempRolesCollection")?);
    ensure!(
        roles.is_empty(),
        Code::NOT_SUPPORTED,
        "balde has only the built-in roles, and the dump has others"
    );
    let (replaces, only) =
        (command.options.flag("drop")?, command.options.string("db")?.filter(|name| !name.is_empty()));
    command.options.finish()?;
    let is_covered = |name: &UserName| only.as_ref().is_none_or(|only| *only == name.database);
    let mut users = users.iter().map(User::parse).collect::<Result<Vec<_>>>()?;
    users.retain(|user| is_covered(&user.name));

    let (changing, known) = (command.server().users.change(), &command.server().users);
    let is_gone =
        |old: &Arc<User>| replaces && is_covered(&old.name) && users.iter().all(|new| new.name != old.name);
    let gone: Vec<_> = known.all().into_iter().filter(is_gone).collect();
    gone.iter().try_for_each(|old| {
        command.rights.require(Action::DropUser, Resource::Database(&old.name.database))
    })?;
    for user in &users {
        command.rights.require(Action::CreateUser, Resource::Database(&user.name.database))?;
        require_for(command, Action::GrantRole, &user.roles)?;
    }
    for user in users.into_iter().filter(|user| replaces || known.get(&user.name).is_none()) {
        store(command, &changing, &user.name.clone(), Some(user))?;
    }
    gone.iter().try_for_each(|old| store(command, &changing, &old.name, None)).map(|()| Document::new())
}

pub fn parse_name(command: &Command, value: &Value) -> Result<UserName> {
    if let Value::String(user) = value {
        return Ok(UserName { database: command.database_name.clone(), user: user.clone() });
    }
    let mut options = Options::of("a user", value, BAD)?;
    let name = UserName {
        user: options.required("user", Options::string)?,
        database: options.required("db", Options::string)?,
    };
    options.finish().map(|()| name)
}

pub fn describe(command: &mut Command) -> Result<Document> {
    let options = &mut command.options;
    let (shows_keys, shows_privileges) = (options.flag("showCredentials")?, options.flag("showPrivileges")?);
    let shows_data = options.bool("showCustomData")?.unwrap_or(true);
    let shows_restrictions = options.flag("showAuthenticationRestrictions")?;
    let filter = options.document("filter")?.unwrap_or_default();
    options.finish()?;
    let (known, rights) = (&command.server().users, &command.rights);
    let may_view = |database: &str| rights.require(Action::ViewUser, Resource::Database(database));
    let mut users = known.all();
    match &command.target {
        target if target.field("forAllDBs").is_truthy() => {
            users.iter().try_for_each(|user| may_view(&user.name.database))?
        }
        target if target.is_number() => {
            may_view(&command.database_name)?;
            users.retain(|user| user.name.database == command.database_name);
        }
        target => {
            let own = command.connection.user().map(|user| user.name.clone());
            let names = target.as_array().unwrap_or(std::slice::from_ref(target));
            let names = names.iter().map(|name| parse_name(command, name)).collect::<Result<Vec<_>>>()?;
            names
                .iter()
                .filter(|name| shows_keys || Some(*name) != own.as_ref())
                .try_for_each(|name| may_view(&name.database))?;
            users.retain(|user| names.contains(&user.name));
        }
    }
    let describe = |user: &Arc<User>| {
        let mut fields = user.to_document();
        for (name, _) in
            [("credentials", shows_keys), ("customData", shows_data)].iter().filter(|(_, is_shown)| !is_shown)
        {
            fields.remove(name);
        }
        fields.extend(doc! {
            "mechanisms": user.mechanisms(),
            "inheritedRoles": shows_privileges.then(|| user.role_documents()),
            "inheritedPrivileges": shows_privileges.then(|| user.roles.iter().flat_map(Role::privileges).collect::<Value>()),
            "authenticationRestrictions": shows_restrictions.then(Vec::new),
        });
        fields.into()
    };
    Ok(doc! {"users": passing(command, users.iter().map(describe).collect(), filter)?})
}

pub fn describe_roles(command: &mut Command) -> Result<Document> {
    let (shows_privileges, shows_builtins) =
        (command.options.flag("showPrivileges")?, command.options.flag("showBuiltinRoles")?);
    command.options.finish()?;
    let database = &command.database_name;
    let roles: Vec<Role> = match &command.target {
        target if target.is_number() => Role::all_in(database).filter(|_| shows_builtins).collect(),
        target @ (Value::String(_) | Value::Document(_) | Value::Array(_)) => {
            let named = target.as_array().unwrap_or(std::slice::from_ref(target));
            named.iter().filter_map(|role| Role::parse(role, database).ok()).collect()
        }
        other => fail!(BAD, "rolesInfo takes 1 or the names of roles, not {}", other.ty()),
    };
    let describe = |role: &Role| {
        let (mut fields, privileges) =
            (role.to_document(), shows_privileges.then(|| role.privileges().collect::<Value>()));
        fields.extend(doc! {
            "isBuiltin": true,
            "roles": Vec::new(),
            "inheritedRoles": Vec::new(),
            "privileges": privileges.clone(),
            "inheritedPrivileges": privileges,
        });
        fields
    };
    Ok(doc! {"roles": roles.iter().map(describe).collect::<Value>()})
}
