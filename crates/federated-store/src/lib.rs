//! What every member holds, merged into one view.
