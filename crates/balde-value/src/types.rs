//! The BSON types, their names, and their order.

macro_rules! types {
    ($($variant:ident = $byte:literal, $name:literal, $rank:literal;)*) => {
        /// A BSON type, by its byte on the wire. `Missing` is the absence of a value.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[repr(u8)]
        pub enum Type { $($variant = $byte),* }

        impl Type {
            pub const ALL: &[Type] = &[$(Type::$variant),*];

            #[inline]
            pub fn from_byte(byte: u8) -> Option<Type> {
                match byte { $($byte => Some(Type::$variant),)* _ => None }
            }

            /// The name that MongoDB uses in `$type` and in messages.
            pub fn name(self) -> &'static str {
                match self { $(Type::$variant => $name),* }
            }

            /// Values compare by rank first. Types that share a rank compare by value.
            #[inline]
            pub fn rank(self) -> u8 {
                match self { $(Type::$variant => $rank),* }
            }
        }
    };
}

types! {
    Missing = 0x00, "missing", 1;
    Double = 0x01, "double", 3;
    String = 0x02, "string", 4;
    Document = 0x03, "object", 5;
    Array = 0x04, "array", 6;
    Binary = 0x05, "binData", 7;
    Undefined = 0x06, "undefined", 1;
    ObjectId = 0x07, "objectId", 8;
    Bool = 0x08, "bool", 9;
    Date = 0x09, "date", 10;
    Null = 0x0A, "null", 2;
    Regex = 0x0B, "regex", 12;
    DbPointer = 0x0C, "dbPointer", 13;
    JavaScript = 0x0D, "javascript", 14;
    Symbol = 0x0E, "symbol", 4;
    JavaScriptWithScope = 0x0F, "javascriptWithScope", 15;
    Int32 = 0x10, "int", 3;
    Timestamp = 0x11, "timestamp", 11;
    Int64 = 0x12, "long", 3;
    Decimal = 0x13, "decimal", 3;
    MaxKey = 0x7F, "maxKey", 16;
    MinKey = 0xFF, "minKey", 0;
}

impl Type {
    #[inline]
    pub fn is_number(self) -> bool {
        self.rank() == Type::Int32.rank()
    }

    #[inline]
    pub fn is_nullish(self) -> bool {
        matches!(self, Type::Missing | Type::Null | Type::Undefined)
    }

    /// The size of every value of this type, if they all have one size.
    #[inline]
    pub fn fixed_size(self) -> Option<usize> {
        match self {
            Type::Missing | Type::Undefined | Type::Null | Type::MinKey | Type::MaxKey => Some(0),
            Type::Bool => Some(1),
            Type::Int32 => Some(4),
            Type::Double | Type::Date | Type::Timestamp | Type::Int64 => Some(8),
            Type::ObjectId => Some(12),
            Type::Decimal => Some(16),
            _ => None,
        }
    }

    /// Whether vectors hold this type as integers.
    #[inline]
    pub fn is_integer_like(self) -> bool {
        matches!(self, Type::Int32 | Type::Int64 | Type::Date | Type::Bool)
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
