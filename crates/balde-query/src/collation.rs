//! Collation: comparing strings by the rules of a language.
//!
//! Nothing else knows those rules. Code that compares, sorts or groups first replaces each string
//! in a value by its sort key, which is a string too, and then goes on as it always does.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use balde_value::{Document, Str, Value, Vector, doc};
use icu_collator::options::{AlternateHandling, CaseLevel, CollatorOptions, MaxVariable, Strength};
use icu_collator::preferences::{CollationCaseFirst, CollationNumericOrdering};
use icu_collator::{CollatorBorrowed, CollatorPreferences};

use crate::expr::{Expr, Form, Scope};
use crate::{Code, Options, Result, ensure, error, fail};

/// By default strings compare by their bytes.
#[derive(Clone, Default)]
pub struct Collator(Option<Arc<(CollatorBorrowed<'static>, Str)>>);

impl PartialEq for Collator {
    fn eq(&self, other: &Collator) -> bool {
        self.is_simple() == other.is_simple() && self.specification() == other.specification()
    }
}

/// The value of an option that names one of a few `choices`.
fn choice<T: Copy>(options: &mut Options, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
    let Some(given) = options.string(name)? else { return Ok(None) };
    let chosen = choices.iter().find(|(choice, _)| given == *choice).map(|&(_, value)| Some(value));
    chosen.ok_or_else(|| error!(Code::BAD_VALUE, "{given:?} is not a value of '{name}' in a collation"))
}

/// Reads ICU's older spelling of a locale, such as `de@collation=phonebook` or `fr_CA`.
fn parse_locale(name: &str) -> Option<icu_locale_core::Locale> {
    let (language, variant) = name.split_once("@collation=").unwrap_or((name, ""));
    let extension = match variant {
        "" => String::new(),
        "phonebook" => "-u-co-phonebk".into(),
        "traditional" => "-u-co-trad".into(),
        "dictionary" => "-u-co-dict".into(),
        other => format!("-u-co-{other}"),
    };
    let locale: icu_locale_core::Locale =
        format!("{}{extension}", language.replace("_POSIX", "").replace('_', "-")).parse().ok()?;
    // A real language is one for which the likely script is known.
    let mut likely = locale.id.clone();
    icu_locale::LocaleExpander::new_extended().maximize(&mut likely);
    likely.script.and(Some(locale))
}

impl Collator {
    pub fn parse(specification: &Document) -> Result<Collator> {
        if specification.is_empty() {
            return Ok(Collator::default());
        }
        let mut given = Options::new("a collation", specification);
        let name = given.required("locale", Options::string)?;
        if name == "simple" {
            return given.finish_with(Code::FAILED_TO_PARSE).map(|()| Collator::default());
        }
        let locale =
            parse_locale(&name).ok_or_else(|| error!(Code::BAD_VALUE, "{name:?} is not a known locale"))?;
        let (mut preferences, mut options) = (CollatorPreferences::from(&locale), CollatorOptions::default());
        options.strength = match given.integer("strength")? {
            None => None,
            Some(1) => Some(Strength::Primary),
            Some(2) => Some(Strength::Secondary),
            Some(3) => Some(Strength::Tertiary),
            Some(4) => Some(Strength::Quaternary),
            Some(5) => Some(Strength::Identical),
            Some(other) => fail!(Code::BAD_VALUE, "a collation's strength is from 1 to 5, not {other}"),
        };
        options.case_level =
            given.bool("caseLevel")?.map(|on| if on { CaseLevel::On } else { CaseLevel::Off });
        let alternates =
            [("non-ignorable", AlternateHandling::NonIgnorable), ("shifted", AlternateHandling::Shifted)];
        options.alternate_handling = choice(&mut given, "alternate", &alternates)?;
        options.max_variable = choice(
            &mut given,
            "maxVariable",
            &[("punct", MaxVariable::Punctuation), ("space", MaxVariable::Space)],
        )?;
        let cases = [
            ("upper", CollationCaseFirst::Upper),
            ("lower", CollationCaseFirst::Lower),
            ("off", CollationCaseFirst::False),
        ];
        preferences.case_first = choice(&mut given, "caseFirst", &cases)?;
        preferences.numeric_ordering =
            given.flag("numericOrdering")?.then_some(CollationNumericOrdering::True);
        let is_canadian = name.starts_with("fr_CA");
        let is_backwards = given.bool("backwards")?.unwrap_or(is_canadian);
        let ignores_accents = options.strength == Some(Strength::Primary);
        ensure!(
            !(is_backwards && ignores_accents),
            Code::BAD_VALUE,
            "'backwards' in a collation, which fr_CA implies, needs a strength above 1"
        );
        ensure!(
            is_backwards == is_canadian || ignores_accents,
            Code::NOT_SUPPORTED,
            "balde sorts accents backwards in the locale fr_CA, and only there"
        );
        // Text is always normalised, which gives the same order for all that does not need it.
        given.flag("normalization")?;
        given.string("version")?;
        given.finish()?;
        let collator = icu_collator::Collator::try_new(preferences, options);
        let collator =
            collator.map_err(|cause| error!(Code::BAD_VALUE, "the collation cannot be used: {cause}"))?;
        // Some locales put one case first without being asked.
        let resolved = collator.resolved_options();
        let tells_case = resolved.strength > Strength::Secondary || resolved.case_level == CaseLevel::On;
        ensure!(
            tells_case || resolved.case_first == CollationCaseFirst::False,
            Code::BAD_VALUE,
            "'caseFirst' in a collation needs 'caseLevel' or a strength above 2"
        );
        Ok(Collator(Some(Arc::new((collator, name)))))
    }

    /// With every default filled in, so that collations that mean the same are equal.
    pub fn specification(&self) -> Document {
        let Some((collator, locale)) = self.0.as_deref() else { return Document::new() };
        let options = collator.resolved_options();
        doc! {
            "locale": locale.clone(),
            "caseLevel": options.case_level == CaseLevel::On,
            "caseFirst": match options.case_first {
                CollationCaseFirst::Upper => "upper",
                CollationCaseFirst::Lower => "lower",
                _ => "off",
            },
            "strength": (options.strength as i32 + 1).min(5),
            "numericOrdering": options.numeric == CollationNumericOrdering::True,
            "alternate": if options.alternate_handling == AlternateHandling::Shifted { "shifted" } else { "non-ignorable" },
            "maxVariable": if options.max_variable == MaxVariable::Space { "space" } else { "punct" },
            "normalization": false,
            "backwards": locale.starts_with("fr_CA") && options.strength != Strength::Primary,
            // Drivers compare a collation with what MongoDB echoes, which names its own tables.
            "version": "57.1",
        }
    }

    pub fn is_simple(&self) -> bool {
        self.0.is_none()
    }

    /// A value that compares with other keys as `value` does under the collation.
    pub fn key<'a>(&self, value: &'a Value) -> Cow<'a, Value> {
        let Some((collator, _)) = self.0.as_deref() else { return Cow::Borrowed(value) };
        Cow::Owned(match value {
            Value::String(text) | Value::Symbol(text) => {
                let mut bytes = Vec::new();
                let Ok(()) = collator.write_sort_key_to(text, &mut bytes);
                // UTF-8 keeps the order of code points, so a character can stand for each byte.
                Value::String(bytes.into_iter().map(char::from).collect::<Str>())
            }
            Value::Array(items) => items.iter().map(|item| self.key(item).into_owned()).collect(),
            Value::Document(fields) => Value::Document(
                fields.iter().map(|(name, field)| (name.clone(), self.key(field).into_owned())).collect(),
            ),
            _ => return Cow::Borrowed(value),
        })
    }

    /// [`Collator::key`] for each row.
    pub fn keys(&self, values: &Vector) -> Vector {
        if self.is_simple() {
            return values.clone();
        }
        values.map_flat(&|flat| match flat.uniform_type() {
            Some(ty) if ty.fixed_size().is_some() => flat.clone(),
            _ => flat.map_values(&|value| self.key(value).into_owned()),
        })
    }

    pub fn compare(&self, a: &Value, b: &Value) -> Ordering {
        self.key(a).cmp(&self.key(b))
    }

    /// An expression for the key of `expr`.
    pub(crate) fn key_of(&self, expr: Expr) -> Expr {
        match expr {
            _ if self.is_simple() => expr,
            Expr::Const(value) => Expr::Const(self.key(&value).into_owned()),
            _ => Expr::form(self.clone(), vec![expr]),
        }
    }
}

impl Form for Collator {
    fn evaluate(&self, arguments: &[Expr], scope: &Scope) -> Result<Vector> {
        Ok(self.keys(&arguments[0].evaluate(scope)?))
    }

    fn as_collator(&self) -> Option<&Collator> {
        Some(self)
    }
}
