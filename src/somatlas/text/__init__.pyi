from .style.attributes import StyleAttributes as StyleAttributes
from .vectorizer import TextVectorizer as TextVectorizer
