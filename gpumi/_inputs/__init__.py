"""Users' data and keywords, validated and turned into blocks of like columns."""
