//! Host objects, held only while something refers to them.
