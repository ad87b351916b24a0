//! What balde does not do gets an error that names it, never a silently different answer.

use anyhow::Result;
use bson::{Document, doc};

use crate::support::{self, COLLECTION, DATABASE, insert, reading, refusal, retryable, stored_numbers};

#[test]
fn a_transaction_is_refused_and_writes_nothing() -> Result<()> {
    let (_server, mut client) = support::start(&[])?;
    let mut options = retryable(1, 1);
    options.extend(doc! { "startTransaction": true, "autocommit": false });

    let error = refusal(client.call(&insert(options, [reading(1)]).encode()));
    assert!(error.message.to_lowercase().contains("transaction"), "{error}");
    assert_eq!(stored_numbers(&mut client)?, [0; 0]);
    Ok(())
}

#[test]
fn an_unknown_name_is_refused_and_quoted() -> Result<()> {
    let aggregate = |stage: Document| doc! { "aggregate": COLLECTION, "pipeline": [stage], "cursor": {} };
    let (_server, mut client) = support::start(&[])?;
    for command in [
        doc! { "mystery": 1 },
        aggregate(doc! { "$mystery": {} }),
        aggregate(doc! { "$match": { "n": { "$mystery": 1 } } }),
        aggregate(doc! { "$match": { "$mystery": [] } }),
        aggregate(doc! { "$addFields": { "v": { "$mystery": "$n" } } }),
        aggregate(doc! { "$group": { "_id": null, "v": { "$mystery": "$n" } } }),
        aggregate(
            doc! { "$group": { "_id": { "$dateTrunc": { "date": "$t", "unit": "day", "mystery": 1 } } } },
        ),
        doc! { "aggregate": COLLECTION, "pipeline": [], "cursor": {}, "mystery": 1 },
        doc! { "find": COLLECTION, "mystery": 1 },
        doc! { "count": COLLECTION, "mystery": 1 },
        doc! { "distinct": COLLECTION, "key": "n", "mystery": 1 },
        doc! { "insert": COLLECTION, "documents": [reading(1)], "mystery": 1 },
        doc! { "create": "other", "timeseries": { "timeField": "t" }, "mystery": 1 },
        doc! { "create": "other", "timeseries": { "timeField": "t", "mystery": 1 } },
        doc! { "createIndexes": COLLECTION, "indexes": [{ "key": { "n": 1 }, "name": "n", "mystery": 1 }] },
    ] {
        let error = refusal(client.run(DATABASE, command.clone()));
        assert!(error.message.contains("mystery"), "{command} gave {error}");
    }
    assert_eq!(stored_numbers(&mut client)?, [0; 0]);
    Ok(())
}

#[test]
fn javascript_and_search_are_refused_by_name() -> Result<()> {
    let aggregate = |stage: Document| doc! { "aggregate": COLLECTION, "pipeline": [stage], "cursor": {} };
    let function = doc! { "body": "function() { return 1 }", "args": [], "lang": "js" };
    let (_server, mut client) = support::start(&[])?;
    for (command, named) in [
        (doc! { "find": COLLECTION, "filter": { "$where": "true" } }, "JavaScript"),
        (aggregate(doc! { "$set": { "v": { "$function": &function } } }), "JavaScript"),
        (aggregate(doc! { "$group": { "_id": null, "v": { "$accumulator": &function } } }), "JavaScript"),
        (doc! { "find": COLLECTION, "filter": { "$text": { "$search": "warm" } } }, "$text"),
        (aggregate(doc! { "$search": {} }), "Atlas Search"),
    ] {
        let error = refusal(client.run(DATABASE, command.clone()));
        assert!(error.message.contains(named), "{command} gave {error}");
    }
    Ok(())
}
